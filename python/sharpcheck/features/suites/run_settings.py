"""Reads a .runsettings file."""

from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from sharpcheck.model.errors import UsageError
from sharpcheck.model.options import StrPath


@dataclass(frozen=True)
class RunSettings:
    path: StrPath | None = None
    root: Element = field(default_factory=lambda: Element("RunSettings"))

    @property
    def filter(self) -> str | None:
        return self.section("RunConfiguration").get("TestCaseFilter") or None

    @property
    def environment(self) -> dict[str, str]:
        return {each.tag: each.text or "" for each in self.root.iterfind("RunConfiguration/EnvironmentVariables/*")}

    @property
    def parameters(self) -> dict[str, str]:
        given = self.root.iterfind("TestRunParameters/Parameter[@name][@value]")
        return {each.attrib["name"]: each.attrib["value"] for each in given}

    def section(self, *names: str) -> dict[str, str]:
        return {each.tag: (each.text or "").strip() for name in names for each in self.root.iterfind(f"{name}/*")}

    def for_adapter(self, results: Path) -> str:
        """With a run configuration that writes nothing among the user's files, and does not look for source lines."""
        root = Element("RunSettings")
        configuration = ElementTree.SubElement(root, "RunConfiguration")
        ElementTree.SubElement(configuration, "ResultsDirectory").text = str(results)
        ElementTree.SubElement(configuration, "CollectSourceInformation").text = "false"
        ElementTree.SubElement(configuration, "DisableParallelization").text = "true"
        root.extend(each for each in self.root if each.tag != "RunConfiguration")
        return ElementTree.tostring(root, encoding="unicode")


def read(path: StrPath | None) -> RunSettings:
    if path is None:
        return RunSettings()
    try:
        root = ElementTree.fromstring(Path(path).read_bytes())
    except OSError as error:
        raise UsageError(f"the run settings {path} cannot be read: {error.strerror}. Check the path.") from error
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UsageError(f"the run settings {path} are not valid XML: {error}.") from error
    if root.tag != "RunSettings":
        raise UsageError(f"{path} holds <{root.tag}>, and not <RunSettings>. Give a .runsettings file.")
    return RunSettings(path, root)
