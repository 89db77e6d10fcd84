"""The text of issue.md."""

import platform
import re

from sharpcheck.features.repro.verification import PYTHON_FILE
from sharpcheck.features.repro.workshop import CSHARP_FILE
from sharpcheck.model.findings import Code, Finding
from sharpcheck.model.report import ProgramReport
from sharpcheck.report.escaping import without_controls

_LONGEST_TITLE = 120
_KINDS = {
    "bug": "This looks like a known bug",
    "default": "This looks like a known difference in a default",
    "trap": "This looks like a known trap, which TorchSharp may intend",
}


def needs(gpus: int) -> str:
    return "" if not gpus else "Needs a CUDA GPU." if gpus == 1 else f"Needs {gpus} CUDA GPUs."


def text(
    finding: Finding,
    sources: tuple[str, str],
    outputs: tuple[str, str],
    gpus: int,
    report: ProgramReport,
    is_own_build: bool = False,
) -> str:
    """`finding` and `report` are those of the minimal program."""
    parts = [f"# {_plain(_title(finding))}", _plain(_sentence(finding.message))]
    parts += [f"{_KINDS[known.kind]}. {known.explanation}" for known in finding.known]
    if gpus:
        is_virtual = report.devices is not None and report.devices.kind == "virtual"
        where = (
            " The outputs are from sharpcheck's virtual GPUs, which follow CUDA's device rules and compute on the CPU."
        )
        parts.append(needs(gpus).replace("Needs", "Both programs need") + where * is_virtual)
    sides = (("TorchSharp", "csharp", f"dotnet run {CSHARP_FILE}"), ("PyTorch", "python", f"python {PYTHON_FILE}"))
    for (heading, language, command), source, output in zip(sides, sources, outputs, strict=True):
        parts += [f"## {heading}", _fenced(source, language), f"Output of `{command}`:", _fenced(output, "text")]
    versions = {
        "TorchSharp": report.versions["torchsharp"] + ", a local build, which NuGet's may not match" * is_own_build,
        **(
            {"TorchSharp's libtorch": report.versions["libtorch"], "PyTorch": report.versions["pytorch"]}
            if report.capture == "separate"
            else {"PyTorch and libtorch": report.versions["pytorch"]}
        ),
        ".NET": report.versions["dotnet"].removeprefix(".NET "),
        "Python": platform.python_version(),
        "System": f"{platform.system()} {platform.machine()}",
    }
    parts += ["## Versions", "\n".join(f"- {name}: {_plain(version)}" for name, version in versions.items())]
    return "\n\n".join(parts) + "\n"


def _title(finding: Finding) -> str:
    member = finding.call.removeprefix("torch.")
    if finding.code is Code.ONLY_TORCHSHARP_THROWS:
        return f"{member} throws where PyTorch does not"
    if finding.code is Code.ONLY_PYTORCH_THROWS:
        return f"{member} accepts what PyTorch refuses"
    return finding.known[0].title[:_LONGEST_TITLE] if finding.known else f"{member} differs from PyTorch"


def _sentence(message: str) -> str:
    begins_with_word = message.startswith(("after ", "in "))
    return (message[0].upper() + message[1:] if begins_with_word else message).rstrip(".") + "."


def _plain(words: str) -> str:
    """Names and messages come from the user's program, and must not become markup, links or mentions."""
    escaped = re.sub(r"[\\`*\[\]<>&~|$#!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", without_controls(words))
    # GitHub finds these after it has taken the backslashes out.
    return re.sub(r"@|#(?=\d)|:(?=//)|(?<=www)\.", "\\g<0>\N{WORD JOINER}", escaped)


def _fenced(content: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", content))])
    lines = (without_controls(line) for line in content.rstrip("\n").split("\n"))
    return "\n".join([fence + language, *lines, fence])
