"""TorchVision's image files. The bytes are input, and decoding them is computation."""

import io
from typing import Any

import torch

from sharpcheck.engine.mapping.persistence import Saved
from sharpcheck.engine.mapping.table import Effect, Table
from sharpcheck.engine.mapping.vision import in_torchvision
from sharpcheck.engine.twins.errors import NotComputed
from sharpcheck.engine.twins.invocation import Invocation
from sharpcheck.engine.twins.vision import torchvision

rows = Table()


def _bytes_of(call: Invocation) -> bytes:
    return call.content.read() if call.content and call.content.source is not None else b""


def _as_tensor(content: bytes) -> torch.Tensor:
    if not content:
        raise NotComputed("its bytes cannot be read, and are taken as input")
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)


def _decoded(data: torch.Tensor, mode: str = "unchanged") -> Any:
    try:
        return torchvision("io.decode_image")(data, torchvision("io.ImageReadMode")[mode.upper()])
    except RuntimeError as error:
        raise NotComputed("torchvision cannot decode it, so the image is taken as input") from error


def _read(call: Invocation, _: Any) -> Any:
    # Only a tensor can be detached. torchvision would take a string from a trace for a file to read.
    data = call["image"].detach() if call.site.name == "decode_image" else _as_tensor(_bytes_of(call))
    return data if call.site.name == "read_file" else _decoded(data, call.get("mode", "unchanged"))


def _write(call: Invocation, encode: Any) -> Saved:
    """Two encoders need not give the same bytes, so the images that they hold are compared."""
    if call.take("format") not in (None, "png"):
        raise NotComputed("each encoder loses other details")
    call.drop("filename", "stream", "filestream", "imager")
    if call.site.name == "save_image":
        file = io.BytesIO()
        call.call(encode, fp=file, format="png")
        pytorch = _as_tensor(file.getvalue())
    else:
        pytorch = encode(call["image"].cpu())
    # A channel that is opaque all over shows nothing.
    mode = "gray_alpha" if _decoded(pytorch).size(0) == 1 else "rgb_alpha"
    return Saved({"image": _decoded(_as_tensor(_bytes_of(call)), mode)}, {"image": _decoded(pytorch, mode)})


rows.add("torchvision.io", "read_file read_image", in_torchvision("io", _read), needs_content=True, is_vision=True)
rows.add("torchvision.io", "decode_image", in_torchvision("io", _read), is_vision=True)
_WRITES = {"effect": Effect.SAVE, "needs_content": True}
rows.add("torchvision.io", "write_png write_image", in_torchvision("io", _write, "encode_png"), **_WRITES)
rows.add("torchvision.utils", "save_image", in_torchvision("utils", _write), **_WRITES)
