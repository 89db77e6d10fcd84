"""TorchVision's transform objects: how each is made, and how it is applied."""

from functools import partial
from typing import Any

import torch

from sharpcheck.engine.mapping.convention import Convention, nothing
from sharpcheck.engine.mapping.table import ResultKind, Table, never
from sharpcheck.engine.mapping.vision import in_torchvision, spell
from sharpcheck.engine.twins.invocation import Invocation
from sharpcheck.engine.twins.notes import notes_of
from sharpcheck.engine.twins.vision import (
    Container,
    Draw,
    Drawing,
    Parameterised,
    Part,
    Transform,
    own_draws,
    torchvision,
)

rows = Table()

# torchvision has these only as functions.
_FUNCTIONS = {
    "AdjustBrightness": "adjust_brightness",
    "AdjustContrast": "adjust_contrast",
    "AdjustGamma": "adjust_gamma",
    "AdjustHue": "adjust_hue",
    "AdjustSaturation": "adjust_saturation",
    "AdjustSharpness": "adjust_sharpness",
    "AutoContrast": "autocontrast",
    "Crop": "crop",
    "Equalize": "equalize",
    "Erase": "erase",
    "HorizontalFlip": "hflip",
    "Invert": "invert",
    "Perspective": "perspective",
    "Posterize": "posterize",
    "ResizedCrop": "resized_crop",
    "Rotate": "rotate",
    "Solarize": "solarize",
    "VerticalFlip": "vflip",
}
_CLASSES = (
    "AugMix AutoAugment CenterCrop ColorJitter ConvertImageDtype GaussianBlur Grayscale Lambda Normalize Pad "
    "RandAugment RandomAdjustSharpness RandomGrayscale RandomHorizontalFlip RandomInvert RandomPerspective "
    "RandomPosterize RandomResizedCrop RandomRotation RandomSolarize RandomVerticalFlip Resize TrivialAugmentWide"
)
_JITTERS = ("brightness", "contrast", "saturation", "hue")
_CORNERS = ("top left", "top right", "bottom right", "bottom left")


def _add(names: str, run: Convention) -> None:
    def make(call: Invocation, counterpart: Any) -> Any:
        twin = run.apply(call, counterpart)
        notes_of(twin).made_by = call.site
        return twin

    rows.add("torchvision.transforms", names, Convention(run.resolve, make), calls_back=never, is_vision=True)


def _of_function(call: Invocation, function: Any) -> Any:
    if call.site.name == "Equalize" and call.arguments:
        return _of_class(call, torchvision("transforms.RandomEqualize"))
    spell(call, function.__name__)
    return Transform(call.call(partial, function))


def _of_class(call: Invocation, kind: type) -> Any:
    name, generator = kind.__name__, call.take("generator")
    call.rename(outputChannels="num_output_channels", distortion="distortion_scale", mode="padding_mode")
    call.gather("scale", "scaleMin", "scaleMax")
    call.gather("ratio", "ratioMin", "ratioMax")
    call.convert("policy", lambda policy: torchvision("transforms.AutoAugmentPolicy")(policy))
    spell(call, name)
    made = call.call(kind)
    call.different_defaults.clear()
    if name == "AutoAugment":
        vars(made)["get_params"] = partial(_with_other_signs, made.get_params)
    if name in _DRAWS:
        return Parameterised(made, read=_DRAWS[name][0], describe=_DRAWS[name][1])
    if name == "GaussianBlur":
        # It is a module in C# too.
        return made
    return Transform(made, calls_back=name == "Lambda") if generator is None else Drawing(made, generator)


def _with_other_signs(get_params: Any, count: int) -> tuple[int, torch.Tensor, torch.Tensor]:
    """Both toss a fair coin for a sign, and name its faces the other way round."""
    policy, chances, signs = get_params(count)
    return policy, chances, 1 - signs


def _container(call: Invocation, kind: type) -> Container:
    given = call.find("transform" if call.site.name == "Randomize" else "transforms").raw
    identities = [each.id for each in (given if isinstance(given, list) else [given])]
    parts = [Part(identities.index(each)) for each in identities]
    # Randomize has no namesake whose default could differ.
    has_chance = "p" in call or call.site.name == "Randomize"
    return Container(kind(parts, p=call["p"]) if has_chance else kind(parts), call.get("generator"))


def _read_jitter(jitter: Any, steps: dict[str, list[Any]]) -> tuple[Any, ...]:
    order = [_JITTERS.index(step.removeprefix("Adjust").lower()) for step in steps if step.startswith("Adjust")]
    return order, *(getattr(jitter, name) and steps[f"Adjust{name.title()}"][0] for name in _JITTERS)


def _describe_jitter(chosen: tuple[Any, ...]) -> Draw:
    order, *factors = chosen
    used = [int(at) for at in order if factors[at] is not None]
    places = {f"the place of {_JITTERS[at]} in the order": place + 1 for place, at in enumerate(used)}
    return {f"the {_JITTERS[at]} factor": factors[at] for at in used} | places


def _describe_crop(chosen: tuple[int, int, int, int]) -> Draw:
    top, left, height, width = chosen
    sizes = {"aspect ratio": width / max(height, 1), "area": height * width, "top": top, "left": left}
    return {f"the crop's {name}": size for name, size in sizes.items()}


def _describe_corners(chosen: tuple[Any, Any] | None) -> Draw:
    return {"the number of distortions applied": chosen is not None} | {
        f"the {axis} of the {corner} corner": place
        for corner, point in zip(_CORNERS, chosen[1] if chosen else (), strict=False)
        for axis, place in zip("xy", point, strict=True)
    }


# These draw in another way than torchvision's. For each, `Parameterised.read` and `describe`.
_DRAWS: dict[str, tuple[Any, Any]] = {
    "ColorJitter": (_read_jitter, _describe_jitter),
    "RandomPerspective": (lambda _, steps: steps["perspective"][:2] if steps else None, _describe_corners),
    "RandomResizedCrop": (lambda _, steps: steps["Crop"], _describe_crop),
    "RandomRotation": (lambda _, steps: steps["Rotate"][0], lambda angle: {"the angle": angle}),
}

for _name, _function in _FUNCTIONS.items():
    _add(_name, in_torchvision("transforms.functional", _of_function, _function))
_add(_CLASSES, in_torchvision("transforms", _of_class))
_add("ConvertImageDType", in_torchvision("transforms", _of_class, "ConvertImageDtype"))
_add("RandomAutoContrast", in_torchvision("transforms", _of_class, "RandomAutocontrast"))
_add("Compose RandomApply RandomChoice RandomOrder", in_torchvision("transforms", _container))
_add("Randomize", in_torchvision("transforms", _container, "RandomApply"))


@rows.row("Transform", "call", calls_back=lambda call: call.receiver.calls_back, is_vision=True)
def _apply(call: Invocation) -> Any:
    return call.apply(call.receiver.function, *call.values)


@rows.row("Drawing", "call", needs_content=True, is_vision=True)
def _apply_as_drawn(call: Invocation) -> Any:
    if "steps" not in call.settings:
        # C# has thrown.
        with own_draws():
            return call.receiver.function(*call.values)
    return call.receiver.apply(*call.values, call.twins.translate(call.settings["steps"]))


rows.add("Container", "call", nothing, needs_content=True, outcome=ResultKind.UNRELATED)
