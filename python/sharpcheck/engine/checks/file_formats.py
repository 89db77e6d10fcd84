"""Tells what is wrong with the file of a load that has thrown: missing, cut short, or meant for another loader."""

import json
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from sharpcheck.engine.mapping.meanings import archives_tensor, is_pybridge, is_script, meaning_of
from sharpcheck.engine.twins import optimizer_files, python_files
from sharpcheck.engine.twins.checkpoints import EndsTooSoon, Reader
from sharpcheck.engine.twins.errors import Unmapped
from sharpcheck.model.content import Content
from sharpcheck.model.events import Site, Value


@dataclass(frozen=True)
class Format:
    name: str
    loader: str
    holds: tuple[str, ...]
    """What PyTorch's user can load from such a file without choosing a loader for it."""


_TENSOR = Format("a tensor that Save() has written", "Tensor.Load()", ("tensor",))
_ARCHIVED_TENSOR = Format("a tensor that save() has written", "torch.load() or Tensor.load()", ("tensor",))
_STATE_DICT = Format("a state dict that a module's save() has written", "the module's load()", ("module",))
_OPTIMIZER = Format("an optimizer's state", "the optimizer's load_state_dict()", ("optimizer",))
_PICKLE = Format(
    "a pickle from Python's torch.save()", "load_py() from TorchSharp.PyBridge", ("tensor", "module", "optimizer")
)
_SAFETENSORS = Format("in the safetensors format", "load_safetensors() from TorchSharp.PyBridge", ("module",))
_SCRIPT = Format("a TorchScript module", "torch.jit.load()", ("script",))

# By their first bytes, in lower case.
_OTHER_FILES = {
    b"version https://git-lfs": "a Git LFS pointer, and not the checkpoint itself. Run `git lfs pull`",
    b"<!doctype html": "a web page, as a failed download leaves one. Download it again",
    b"<html": "a web page, as a failed download leaves one. Download it again",
    b"\x1f\x8b": "compressed with gzip. Unpack it first",
    b"gguf": "in the GGUF format, which TorchSharp does not read",
    b"\x89hdf": "in the HDF5 format, which TorchSharp does not read",
    b"\x93numpy": "a numpy array, which TorchSharp does not read",
}
_HEAD_BYTES = 64


@dataclass(frozen=True)
class WrongFile:
    advice: str
    pytorch_loads_it: bool = False


def wrong_file(site: Site, arguments: list[Value], content: Content | None) -> WrongFile | None:
    if content is None or not meaning_of(site).loads:
        return None
    if not meaning_of(site).loads_folder:
        return _fault(content, _read_by(site), is_pybridge(site))
    if content.files is None:
        return WrongFile(
            f"{content.name} is a file, and not a folder." if content.source else _missing(content, "folder")
        )
    for name, file in python_files.files_to_load(content, python_files.name_in(arguments)).items():
        if file.source is None:
            return WrongFile(f"The folder {content.name} has no {name}.")
        expected = _SAFETENSORS if name.endswith(".safetensors") else None if name.endswith(".json") else _PICKLE
        if fault := _fault(file, expected, True):
            return fault
    return None


def _missing(content: Content, kind: str) -> str:
    return f"There is no {kind} {content.name} at that path. A relative path starts from the working folder."


def _fault(content: Content, expected: Format | None, names_its_format: bool) -> WrongFile | None:
    title, head = content.name or "The stream", content.read(_HEAD_BYTES)
    if content.source is None:
        return WrongFile(
            _missing(content, "file") if content.files is None else f"{title} is a folder, and not a file."
        )
    if not head:
        return WrongFile(
            f"{title} has nothing left to read. Rewind it first." if content.start else f"{title} is empty."
        )
    if other := next((what for start, what in _OTHER_FILES.items() if head.lower().lstrip().startswith(start)), None):
        return WrongFile(f"{title} is {other}.")
    if expected is None:
        return None
    try:
        found = _format_of(content, expected)
    except EndsTooSoon:
        return WrongFile(f"{title} is cut short: it ends after {content.size:,} bytes. Save or download it again.")
    if found is expected:
        return None
    if found is None:
        return WrongFile(f"{title} is not {expected.name}, nor a checkpoint of another known kind.")
    loads_it = not names_its_format and expected.holds[0] in found.holds
    return WrongFile(f"{title} is {found.name}. Load it with {found.loader}.", loads_it)


def _read_by(site: Site) -> Format:
    if is_script(site) and not site.has_receiver:
        return _SCRIPT
    if is_pybridge(site):
        return _SAFETENSORS if python_files.is_for_safetensors(site) else _PICKLE
    if archives_tensor(site):
        return _ARCHIVED_TENSOR
    if meaning_of(site).loads_tensor:
        return _TENSOR
    return _OPTIMIZER if meaning_of(site).loads_state_dict else _STATE_DICT


def _format_of(content: Content, expected: Format) -> Format | None:
    """Raises EndsTooSoon if it only begins as one."""
    head = content.read(_HEAD_BYTES)
    if head.startswith(python_files.ZIP):
        return _kind_of_archive(content)
    if head.startswith(python_files.LEGACY_PICKLE):
        return _PICKLE
    if head[8:10] == b'{"':
        return _whole_safetensors(content, int.from_bytes(head[:8], "little"))
    # An optimizer writes the name of its class first.
    if optimizer_files.has_known_layout(name := head[1 : 1 + head[0]].decode(errors="replace")):
        optimizer_files.read(name, content)
        return _OPTIMIZER
    for kind, read in ((_STATE_DICT, Reader.entries), (_TENSOR, Reader.skip_tensor)):
        # A stream may go on with something else.
        if _is_read(content, read, to_end=kind is not expected):
            return kind
    if _is_read(content, _first_heading if expected is _STATE_DICT else Reader.heading, to_end=False):
        raise EndsTooSoon
    return None


def _first_heading(reader: Reader) -> None:
    if not (reader.number() and reader.text().isprintable()):
        raise Unmapped("it has no key")
    reader.heading()


def _whole_safetensors(content: Content, header_bytes: int) -> Format | None:
    if 8 + header_bytes > content.size:
        raise EndsTooSoon
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        header = json.loads(content.read(8 + header_bytes)[8:])
        ends = [entry["data_offsets"][1] for key, entry in header.items() if key != "__metadata__"]
        if 8 + header_bytes + max(ends, default=0) > content.size:
            raise EndsTooSoon
        return _SAFETENSORS
    return None


def _kind_of_archive(content: Content) -> Format | None:
    """From the names in it alone. The file may be a stranger's."""
    try:
        with content.open() as stream:
            names = [name.partition("/")[2] for name in zipfile.ZipFile(stream).namelist()]
    except zipfile.BadZipFile:
        # The list of an archive's files is at its end.
        raise EndsTooSoon from None
    if "constants.pkl" not in names:
        return _PICKLE if "data.pkl" in names else None
    is_bare = {name for name in names if name.startswith("data/")} == {"data/0"}
    has_methods = any(name.startswith("code/__torch__/") for name in names)
    return _ARCHIVED_TENSOR if is_bare and not (has_methods or b"def forward" in content.read()) else _SCRIPT


def _is_read(content: Content, read: Callable[[Reader], object], to_end: bool) -> bool:
    with suppress(Unmapped), Reader(content) as reader:
        read(reader)
        return reader.is_at_end or not to_end
    return False
