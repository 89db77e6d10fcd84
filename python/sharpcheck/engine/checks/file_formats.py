"""Tells which loader a file needs, for a program that has given it to another."""

import io
import zipfile
from collections.abc import Callable
from dataclasses import dataclass

from sharpcheck.engine.mapping.meanings import archives_tensor, meaning_of
from sharpcheck.engine.twins import optimizer_files
from sharpcheck.engine.twins.checkpoints import Reader
from sharpcheck.engine.twins.errors import Unmapped
from sharpcheck.model.events import Site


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
_LEGACY_PICKLE = b"\x80\x02\x8a\x0al\xfc\x9cF"


@dataclass(frozen=True)
class WrongLoader:
    advice: str
    pytorch_loads_it: bool


def wrong_loader(site: Site, content: bytes | None) -> WrongLoader | None:
    if content is None or not meaning_of(site).loads:
        return None
    expected, found = _read_by(site), _format_of(content)
    if found is None or found is expected:
        return None
    return WrongLoader(f"The file is {found.name}. Load it with {found.loader}.", expected.holds[0] in found.holds)


def _read_by(site: Site) -> Format:
    if ".jit" in site.type:
        return _SCRIPT
    if archives_tensor(site):
        return _ARCHIVED_TENSOR
    if meaning_of(site).loads_tensor:
        return _TENSOR
    return _OPTIMIZER if meaning_of(site).loads_state_dict else _STATE_DICT


def _format_of(content: bytes) -> Format | None:
    if content.startswith(b"PK") and zipfile.is_zipfile(io.BytesIO(content)):
        return _kind_of_archive(content)
    if content.startswith(_LEGACY_PICKLE):
        return _PICKLE
    if content[8:10] == b'{"' and int.from_bytes(content[:8], "little") <= len(content):
        return _SAFETENSORS
    if _is_whole(content, Reader.state_dict):
        return _STATE_DICT
    if _is_whole(content, Reader.tensor):
        return _TENSOR
    # An optimizer writes the name of its class first.
    name = content[1 : 1 + content[0]].decode(errors="replace") if content else ""
    return _OPTIMIZER if optimizer_files.has_known_layout(name) else None


def _kind_of_archive(content: bytes) -> Format | None:
    """From the names in it alone. The file may be a stranger's."""
    try:
        names = [name.partition("/")[2] for name in zipfile.ZipFile(io.BytesIO(content)).namelist()]
    except zipfile.BadZipFile:
        return None
    if "constants.pkl" not in names:
        return _PICKLE if "data.pkl" in names else None
    is_bare = {name for name in names if name.startswith("data/")} == {"data/0"}
    has_methods = b"def forward" in content or any(name.startswith("code/__torch__/") for name in names)
    return _ARCHIVED_TENSOR if is_bare and not has_methods else _SCRIPT


def _is_whole(content: bytes, read: Callable[[Reader], object]) -> bool:
    reader = Reader(content)
    try:
        read(reader)
    except (Unmapped, RuntimeError):
        return False
    return reader.is_at_end
