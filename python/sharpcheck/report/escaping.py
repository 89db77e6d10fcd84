"""Keeps users' text as text: on a terminal, which obeys control characters, and in a CI log, which obeys commands."""

import re

_UNPRINTABLE = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# Tabs, line breaks and the carriage return of a progress line do no harm in a program's output.
_CONTROLS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# GitHub obeys `::` at the start of a line. It, Azure Pipelines and TeamCity obey the forms with `##` anywhere.
_COMMAND = re.compile(r"(?<![^\r\n])[^\S\r\n]*+::|(?<!\w)::[a-z-]++(?: [^:\r\n]{0,200})?::|##(?i:vso|teamcity)?\[")
_CONTEXT = 250

IN_TEXT, IN_JSON, IN_MARKUP = "\\x{:02x}", "\\u{:04x}", "&#{};"


def printable(line: str) -> str:
    return without_commands(without_controls(line))


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def without_controls(line: str) -> str:
    return _UNPRINTABLE.sub(_escaped, line)


def without_commands(text: str, escape: str = IN_TEXT, *, after: str = "") -> str:
    """The last character of a command's mark is escaped, so that what has already been written need not change."""

    def broken(found: re.Match[str]) -> str:
        return found[0] if found.end() <= len(after) else found[0][:-1] + escape.format(ord(found[0][-1]))

    if "::" not in after + text and "##" not in after + text:
        return text
    # The end of one mark may begin the next.
    while (changed := _COMMAND.sub(broken, after + text)[len(after) :]) != text:
        text = changed
    return text


class Output:
    """Escapes a program's output, in whatever pieces it comes."""

    def __init__(self) -> None:
        self._line = ""

    def escaped(self, piece: str) -> str:
        text = without_commands(_CONTROLS.sub(_escaped, piece), after=self._line)
        self._line = (self._line + text).rpartition("\n")[2].rpartition("\r")[2].lstrip()[-_CONTEXT:]
        return text


def _escaped(found: re.Match[str]) -> str:
    return found[0].encode("unicode_escape").decode()
