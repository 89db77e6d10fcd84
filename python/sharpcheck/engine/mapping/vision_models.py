"""Making TorchVision's models and blocks.

Those of its own classes have twins made of their layers, as the program's modules do, since a program may take them
apart. Their rows run once they have been made, and give the `Counterpart` that they are held to.
"""

import warnings
from functools import partial
from typing import Any

from sharpcheck.engine.mapping.convention import Convention, made_by
from sharpcheck.engine.mapping.table import ResultKind, Table, never
from sharpcheck.engine.mapping.vision import in_torchvision
from sharpcheck.engine.twins.errors import NotComputed, Unmapped
from sharpcheck.engine.twins.invocation import Invocation
from sharpcheck.engine.twins.vision import Counterpart, ProgramsLayer, torchvision
from sharpcheck.model.events import Site

rows = Table()

_MODELS = (
    "alexnet googlenet inception_v3 mobilenet_v2 mobilenet_v3_large mobilenet_v3_small resnet18 resnet34 resnet50 "
    "resnet101 resnet152 resnext50_32x4d resnext101_32x8d resnext101_64x4d vgg11 vgg11_bn vgg13 vgg13_bn vgg16 "
    "vgg16_bn vgg19 vgg19_bn wide_resnet50_2 wide_resnet101_2"
)
_BLOCKS = "DropBlock2d DropBlock3d FrozenBatchNorm2d Permute SqueezeExcitation StochasticDepth"
# Only these are passed on. With `weights`, a trace could make torchvision download a file.
_OPTIONS = (
    "num_classes dropout dropout_aux transform_input zero_init_residual groups width_per_group width_mult "
    "replace_stride_with_dilation inverted_residual_setting round_nearest norm_layer activation scale_activation "
    "p block_size inplace eps num_features dims input_channels squeeze_channels mode"
)
# TorchVision's GoogLeNet has no auxiliary heads.
_ALWAYS = {"googlenet": {"aux_logits": False}}


def _counterpart(call: Invocation, make: Any) -> Counterpart:
    if "block" in call:
        raise NotComputed("its blocks are the program's own, so torchvision has no such model")
    if "batch_norm" in call:
        name = call["name"].lower() + "_bn" * call["batch_norm"]
        if name not in _MODELS.split():
            raise Unmapped("torchvision has no model of that name")
        make = torchvision(f"models.{name}")
    call.rename(numClasses="num_classes")
    options = _ALWAYS.get(make.__name__, {}) | {
        each.name: _programs_layer if each.type.startswith("Func") else each.value
        for each in call.arguments
        if each.is_given and each.name in _OPTIONS.split()
    }
    return Counterpart(partial(_quietly, make, options), is_loaded=bool(call.get("weights_file")))


def _programs_layer(*_: object) -> ProgramsLayer:
    return ProgramsLayer()


def _quietly(make: Any, options: dict[str, Any]) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return make(**options)


def _find(site: Site, _: type) -> Any:
    name = made_by(site)
    if name in _BLOCKS.split():
        return torchvision(f"ops.{name}")
    special = {"InceptionV3": "inception_v3", "VGG": "VGG", "ResNet": "ResNet"}
    return torchvision(f"models.{special.get(name, name.lower())}")


_add = partial(
    rows.add, run=Convention(_find, _counterpart), outcome=ResultKind.UNRELATED, calls_back=never, is_vision=True
)
_add("torchvision.models", _MODELS)
_add("torchvision.ops", _BLOCKS)
_add("Modules.ResNet", ".ctor ResNet18 ResNet34 ResNet50 ResNet101 ResNet152")
_add("Modules.AlexNet Modules.GoogleNet Modules.InceptionV3 Modules.VGG", ".ctor")
_add("Modules.DropBlock2d Modules.DropBlock3d", ".ctor")
_add("torchvision.Permute torchvision.SqueezeExcitation torchvision.StochasticDepth", ".ctor")


def _sequential(call: Invocation, kind: type) -> Any:
    """These are made of TorchSharp's own layers."""
    if activation := call.get("activation_layer"):
        takes_flag = "Boolean" in call.find("activation_layer").type
        call.convert("activation_layer", lambda _: lambda inplace=False: activation(*[inplace] * takes_flag))
    return call.call(kind)


rows.add("torchvision.ops", "Conv2dNormActivation Conv3dNormActivation MLP", in_torchvision("ops", _sequential))
