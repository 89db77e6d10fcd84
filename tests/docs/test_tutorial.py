"""Follows docs/tutorial.md: saves its program, applies its diff, and runs each `console` block.

The `sh` block, which installs the wheel, is left to the packaging tests. In its place, `sharpcheck` is this checkout's
`python -m sharpcheck`.
"""

import re
import shlex
import subprocess
import sys

from markdown_it import MarkdownIt

from support.paths import ROOT


def _printed_by(session, folder):
    """The session as a terminal would show it."""
    script = [f'sharpcheck() {{ {shlex.quote(sys.executable)} -m sharpcheck "$@"; }}']
    for command in re.findall(r"^\$ (.*)", session, re.MULTILINE):
        # Showing a command must not change the `$?` that it reads.
        script += [f"status=$?; echo {shlex.quote(f'$ {command}')}; (exit $status)", command]
    shell = ["bash", "-c", "exec 2>&1\n" + "\n".join(script)]
    return subprocess.check_output(shell, cwd=folder, stdin=subprocess.DEVNULL, text=True, timeout=300)


def _patched(source, diff):
    lines = diff.splitlines(keepends=True)
    old, new = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
    assert source.count(old) == 1
    return source.replace(old, new)


def _portable(text):
    """Another processor may round differently, and Adam's first step is 0.03 either way in every element."""
    text = re.sub(r"-?(\d\.\d{4,})", lambda number: f"{float(number[1]):.3f}", text)
    return re.sub(r"\[[\d, ]+\]", "[index]", text).split()


def test_the_commands_print_what_the_page_shows(tmp_path):
    program = tmp_path / "train.cs"
    verdicts = []
    for block in MarkdownIt().parse((ROOT / "docs" / "tutorial.md").read_text(encoding="utf-8")):
        if block.info == "csharp":
            program.write_text(block.content)
        elif block.info == "diff":
            program.write_text(_patched(program.read_text(), block.content))
        elif block.info == "console":
            printed = _printed_by(block.content, tmp_path)
            assert _portable(printed) == _portable(block.content), printed
            verdicts += re.findall(r"^train\.cs: (differs|agrees)", printed, re.MULTILINE)
    assert verdicts == ["differs", "agrees"]
