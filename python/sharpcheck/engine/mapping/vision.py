"""TorchVision's functions: those of `transforms.functional`, `ops` and `utils`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from sharpcheck.engine.mapping.convention import Convention
from sharpcheck.engine.mapping.table import Table
from sharpcheck.engine.twins.errors import Unmapped
from sharpcheck.engine.twins.invocation import Invocation
from sharpcheck.engine.twins.vision import torchvision

rows = Table()

_PADDING_MODES = {"zeros": "constant", "constant": "constant", "reflect": "reflect", "replicate": "edge"}
_AFFINE_REQUIRES = {"angle": 0.0, "translate": [0, 0], "scale": 1.0, "shear": [0.0, 0.0]}


def spell(call: Invocation, name: str) -> None:
    """Gives the arguments the names and forms that torchvision's function or class of this name takes."""
    call.rename(maxSize="max_size", means="mean", stdevs="std", kernelSize="kernel_size", sharpness="sharpness_factor")
    if call.get("interpolation"):
        call.convert("interpolation", _interpolation)
    call.convert("padding_mode", _padding_mode)
    for pair in ("center", "padding"):
        call.convert(pair, lambda value: list(value) if isinstance(value, tuple) else value)
    match name:
        case "adjust_hue" if call.take("degrees"):
            call.convert("hue_factor", lambda degrees: degrees / 360)
        case "affine":
            call.arguments = [
                replace(each, value=_AFFINE_REQUIRES[each.name], written=True)
                if each.name in _AFFINE_REQUIRES and not each.is_given
                else each
                for each in call.arguments
            ]
        case "center_crop":
            call.gather("size", "height", "width")
            call.rename(size="output_size")
        case "crop" | "resized_crop":
            if "size" in call:
                side = call.find("size")
                call.arguments += [replace(side, name="height"), replace(side, name="width")]
                call.drop("size")
            call.gather("size", "newHeight", "newWidth")
            call.rename(newSize="size")
        case "erase":
            call.rename(top="i", left="j", height="h", width="w", value="v")
        case "gaussian_blur" | "GaussianBlur":
            # torchvision has the width first.
            call.gather("kernel_size", "kernelHeight", "kernelWidth")
            call.convert("kernel_size", lambda size: size[::-1] if isinstance(size, tuple) else size)
            call.gather("sigma", "sigma_x", "sigma_y", "min", "max")
        case "normalize" | "Normalize":
            # These say where to keep the means, which torchvision puts beside the image.
            call.drop("dtype", "device")
        case "resize" | "Resize" | "CenterCrop" | "RandomResizedCrop":
            call.gather("size", "height", "width")
            call.convert("size", lambda size: size[0] if isinstance(size, tuple) and size[1] == -1 else size)


def _interpolation(mode: str) -> Any:
    known = {each.value: each for each in torchvision("transforms.InterpolationMode")}
    if mode not in known:
        raise Unmapped(f"torchvision has no interpolation {mode}")
    return known[mode]


def _padding_mode(mode: str) -> str:
    if mode not in _PADDING_MODES:
        raise Unmapped(f"torchvision has no padding mode {mode}")
    return _PADDING_MODES[mode]


def in_torchvision(place: str, apply: Callable[[Invocation, Any], Any], name: str = "") -> Convention:
    """The counterpart is the member of that name, or else the call's namesake."""
    return Convention(lambda site, _: torchvision(f"{place}.{name or site.name}"), apply)


def _function(call: Invocation, function: Any) -> Any:
    spell(call, call.site.name)
    result = call.call(function)
    # One that matters shows in the result.
    call.different_defaults.clear()
    return result


rows.add(
    "torchvision.transforms.functional",
    "adjust_brightness adjust_contrast adjust_gamma adjust_hue adjust_saturation adjust_sharpness affine autocontrast "
    "center_crop convert_image_dtype crop equalize erase gaussian_blur get_dimensions hflip invert normalize pad "
    "perspective posterize resize resized_crop rgb_to_grayscale rotate solarize vflip",
    in_torchvision("transforms.functional", _function),
    is_vision=True,
)
rows.add("VisionExtensionMethods", "crop", in_torchvision("transforms.functional", _function), is_vision=True)
rows.add("torchvision.utils", "make_grid", in_torchvision("utils", _function), is_vision=True)
rows.add(
    "torchvision.ops",
    "box_area box_convert box_iou complete_box_iou complete_box_iou_loss distance_box_iou distance_box_iou_loss "
    "drop_block2d drop_block3d generalized_box_iou generalized_box_iou_loss masks_to_boxes sigmoid_focal_loss "
    "stochastic_depth",
    in_torchvision("ops", _function),
    is_vision=True,
)


def _nms(call: Invocation, nms: Any) -> torch.Tensor:
    """It is native code, which a CPU build of torchvision has for no other device."""
    boxes, scores, threshold = call.values
    if boxes.device != scores.device:
        raise RuntimeError(f"the boxes are on {boxes.device}, and the scores on {scores.device}")
    kept: torch.Tensor = nms(boxes.cpu(), scores.cpu(), threshold)
    return kept.to(boxes.device)


rows.add("torchvision.ops", "nms", in_torchvision("ops", _nms), is_vision=True)
