"""Reads Python's checkpoints as a user of PyTorch would: pickles with `weights_only`, safetensors, and shards."""

import io
import json
import re
import warnings
import zipfile
from collections.abc import Mapping
from pickle import UnpicklingError
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch.utils._pytree import tree_map_only

from sharpcheck.engine.twins.checkpoints import Checkpoint, present, shapes_in
from sharpcheck.engine.twins.errors import NotComputed
from sharpcheck.model.content import Content
from sharpcheck.model.events import Site

LEGACY_PICKLE = b"\x80\x02\x8a\x0al\xfc\x9cF"
ZIP = b"PK\x03\x04"

# The pages of a mapped file count as memory until it is unmapped.
_MOST_MAPPED_BYTES = 32 << 20
# As Hugging Face names them.
_MAIN_FILES = [name + end for name in ("model.safetensors", "pytorch_model.bin") for end in ("", ".index.json")]


class Unreadable(RuntimeError):
    """PyTorch refuses the file."""


def is_pickle(content: Content) -> bool:
    return content.read(len(LEGACY_PICKLE)).startswith((ZIP, LEGACY_PICKLE))


def unpickle(content: Content) -> Any:
    """Its tensors may be mapped from the file."""
    if content.is_recorded:
        if isinstance(content.decoded, Exception):
            raise content.decoded
        if content.decoded is None:
            raise NotComputed("its bytes are not a pickle that the trace has decoded")
        return content.decoded
    path = content.whole_file
    try:
        with warnings.catch_warnings(action="ignore"):
            if path is None or not _can_be_mapped(content):
                return torch.load(io.BytesIO(content.read()), "cpu", weights_only=True)
            return torch.load(path, "cpu", weights_only=True, mmap=True)
    except Exception as error:
        if isinstance(error, UnpicklingError) and (named := re.search(r"GLOBAL (\S+)", str(error))):
            raise NotComputed(f"{title(content)} names {named[1]}, and no code in a checkpoint is run") from None
        raise _refusal(content, "torch.load", error) from None


def pickled(content: Content | None) -> Checkpoint:
    file = present(content)
    state, served = unpickle(file), 0
    if not isinstance(state, Mapping):
        raise Unreadable(f"{title(file)} holds a {type(state).__name__}, and not a state dict")
    is_mapped = not file.is_recorded and file.whole_file is not None and _can_be_mapped(file)

    def copied(tensor: torch.Tensor) -> torch.Tensor:
        nonlocal served
        served += tensor.numel() * tensor.element_size()
        return tensor.detach().clone()

    def fetch(key: Any) -> Any:
        nonlocal state, served
        entry = tree_map_only(torch.Tensor, copied, state[key])
        if is_mapped and served > _MOST_MAPPED_BYTES:
            state, served = unpickle(file), 0
        return entry

    return Checkpoint(shapes_in(state), fetch)


def safe_tensors(content: Content | None) -> Checkpoint:
    file = present(content)
    path = file.whole_file

    def fetch(key: str) -> torch.Tensor:
        with _opened(path) as opened:
            return torch.clone(opened.get_tensor(key))

    try:
        if path is None:
            state = safetensors.torch.load(file.read())
            return Checkpoint(shapes_in(state), lambda key: state[key].clone())
        with _opened(path) as opened:
            return Checkpoint({key: tuple(opened.get_slice(key).get_shape()) for key in opened.offset_keys()}, fetch)
    except safetensors.SafetensorError as error:
        raise _refusal(file, "safetensors", error) from None


def is_for_safetensors(site: Site) -> bool:
    return site.name.endswith("safetensors") or site.type.endswith("Safetensors")


def name_in(arguments: list[Any]) -> str | None:
    """The name of the main file, where a call of `load_checkpoint` gives one."""
    return next((each for each in arguments[2:3] if isinstance(each, str)), None)


def files_to_load(folder: Content, name: str | None) -> dict[str, Content]:
    """The main file of a checkpoint, and then its shards if that is an index. A missing one has no source."""
    files = folder.files or {}
    name = name or next((each for each in _MAIN_FILES if each in files), _MAIN_FILES[0])
    names = [name]
    if name.endswith(".json") and name in files:
        names += sorted(set(_weight_map(files[name]).values()))
    return {each: files.get(each, Content(None, each)) for each in names}


def in_folder(content: Content | None, name: str | None) -> Checkpoint:
    if content is None or content.files is None:
        raise NotComputed("its folder cannot be read")
    main, *shards = files_to_load(content, name).values()
    if not main.name.endswith(".json"):
        return _by_extension(main)
    if not shards:
        raise Unreadable(f"{present(main).name} is not an index with a weight_map")
    holders = {key: shard for shard in map(_by_extension, shards) for key in shard}
    return Checkpoint({key: shard.shapes[key] for key, shard in holders.items()}, lambda key: holders[key][key])


def title(content: Content | None) -> str:
    return (content and content.name) or "the checkpoint"


def _by_extension(file: Content) -> Checkpoint:
    return safe_tensors(file) if file.name.endswith(".safetensors") else pickled(file)


def _weight_map(index: Content) -> dict[str, str]:
    try:
        return {key: str(shard) for key, shard in json.loads(index.read())["weight_map"].items()}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return {}


def _opened(path: Any) -> Any:
    return safetensors.safe_open(path, "pt")


def _can_be_mapped(content: Content) -> bool:
    """PyTorch would map the bytes of a compressed archive, such as PyBridge writes, as they are."""
    if not content.read(len(ZIP)).startswith(ZIP):
        return False
    with content.open() as stream, zipfile.ZipFile(stream) as archive:
        return all(each.compress_type == zipfile.ZIP_STORED for each in archive.infolist() if "/data/" in each.filename)


def _refusal(content: Content, reader: str, error: Exception) -> Unreadable:
    reason = str(error).rpartition("WeightsUnpickler error:")[2].strip().partition("\n")[0]
    return Unreadable(f"{reader} cannot read {title(content)}: {reason or type(error).__name__}")
