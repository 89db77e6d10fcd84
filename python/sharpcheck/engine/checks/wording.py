"""The first line of a finding, which must stand alone."""

from sharpcheck.engine.checks.comparison import Draft, Topic
from sharpcheck.model.events import Site
from sharpcheck.model.findings import Code

# For one subject, then for several. {csharp} and {pytorch} are the first subject's.
_MESSAGES: dict[Code, tuple[str, str]] = {
    Code.STATE_DEVICE: (
        "after {call}, {subject} is on {csharp}, and in PyTorch on {pytorch}",
        "after {call}, {count} tensors are on {csharp}, and in PyTorch on {pytorch}",
    ),
    Code.GRAD_DEVICE: (
        "{subject} stayed on {csharp} when its parameter moved to {pytorch}",
        "{count} gradients stayed on {csharp} when their parameters moved to {pytorch}",
    ),
    Code.RESULT_DEVICE: ("{call} gives a tensor on {csharp}, and in PyTorch on {pytorch}",) * 2,
    Code.DTYPE: (
        "after {call}, {subject} is {csharp}, and in PyTorch {pytorch}",
        "after {call}, {count} tensors are {csharp}, and in PyTorch {pytorch}",
    ),
    Code.SHAPE: ("after {call}, the shape of {subject} is {csharp}, and in PyTorch {pytorch}",) * 2,
    Code.AUTOGRAD: ("after {call}, {subject} has {csharp}, and in PyTorch {pytorch}",) * 2,
    Code.RESULT_VALUE: ("{call} gives {csharp} where PyTorch gives {pytorch}",) * 2,
    Code.STATE_VALUE: (
        "after {call}, {subject} holds {csharp} where PyTorch has {pytorch}",
        "after {call}, {count} tensors have values that differ from PyTorch's",
    ),
    Code.GRAD_VALUE: (
        "after {call}, {subject} holds {csharp} where PyTorch has {pytorch}",
        "after {call}, {count} gradients differ from PyTorch's",
    ),
    Code.UPDATE: (
        "{call} changes {subject} by {csharp}, and in PyTorch by {pytorch}",
        "{call} changes {count} parameters by other amounts than in PyTorch",
    ),
    Code.ONLY_TORCHSHARP_THROWS: ("{call} throws, and in PyTorch it does not: {csharp}",) * 2,
    Code.ONLY_PYTORCH_THROWS: ("{call} succeeds, and in PyTorch it throws: {pytorch}",) * 2,
    Code.ABORT: ("{call} ends the process, where PyTorch raises {pytorch}",) * 2,
    Code.CALLBACKS: ("{call} calls the program back differently: in TorchSharp {csharp}, and in PyTorch {pytorch}",)
    * 2,
    Code.SCHEDULE: ("after {call}, {subject} is {csharp}, and in PyTorch {pytorch}",) * 2,
    Code.TRANSFORM_DRAWS: ("in {call}, {subject} is {csharp}, and in torchvision {pytorch}",) * 2,
    Code.MODEL_TENSORS: (
        "{call} makes a model whose {subject} is {csharp}, and in torchvision {pytorch}",
        "{call} makes another model than torchvision: {count} of their tensors do not match",
    ),
    Code.MODEL_START: (
        "{call} starts {subject} with {csharp}, and torchvision with {pytorch}",
        "{call} starts {count} parameters from another distribution than torchvision",
    ),
    Code.ZEROS_FOR_NONE: (
        "{call} leaves {csharp} in {subject}, where PyTorch leaves {pytorch}",
        "{call} leaves {csharp} in {count} gradients, where PyTorch leaves {pytorch}",
    ),
    Code.DEFAULT_ARGUMENT: ("in {call}, {subject} defaults to {csharp}, and in PyTorch to {pytorch}",) * 2,
    Code.REGISTRATION: ("{subject}: {csharp} in TorchSharp, {pytorch} in PyTorch",) * 2,
    Code.SHARING: ("after {call}, {subject} is {csharp}, and in PyTorch {pytorch}",) * 2,
    Code.TRAINING_MODE: (
        "after {call}, {subject} is in {csharp} mode, and in PyTorch in {pytorch} mode",
        "after {call}, {count} modules are in {csharp} mode, and in PyTorch in {pytorch} mode",
    ),
    Code.OPTIMIZER_PARAMETERS: (
        "{call} replaces {subject}, which an optimizer still holds; PyTorch keeps the same object",
        "{call} replaces {count} parameters that an optimizer still holds; PyTorch keeps the same objects",
    ),
    Code.OPTIMIZER_STATE: ("after {call}, the optimizer's {subject} is {csharp}, and in PyTorch {pytorch}",) * 2,
    Code.STATE_DICT_GRAD: ("{call} is given a state dict's entry that requires grad; in PyTorch those are detached",)
    * 2,
    Code.RANDOM_STREAM: ("{call} draws other random numbers than PyTorch does from the same seed",) * 2,
    Code.LAYER_SETTING: ("{call} makes a layer whose {subject} is {csharp}, and in PyTorch {pytorch}",) * 2,
    Code.OTHER_PARTY: (
        "{call} differs because of {party}, and not of TorchSharp: {subject} is {csharp}, and in PyTorch {pytorch}",
        "{call} differs in {count} tensors because of {party}, and not of TorchSharp",
    ),
    Code.DISPOSED: (
        "{call} leaves {subject} {csharp}, and in PyTorch it can still be used",
        "{call} leaves {count} tensors disposed, and in PyTorch they can still be used",
    ),
}

_MOST_NAMED = 8
_SETTING = "after {call}, {subject} is {csharp}, and in PyTorch {pytorch}"
_GRAD_ELSEWHERE = "after {call}, {subject} is on {csharp}, and in PyTorch on {pytorch}"


def names(subjects: list[str]) -> str:
    rest = f" and {len(subjects) - _MOST_NAMED} more" if len(subjects) > _MOST_NAMED else ""
    return ", ".join(subjects[:_MOST_NAMED]) + rest


def message(site: Site, drafts: list[Draft], is_move: bool) -> str:
    first = drafts[0]
    count = sum(each.code is first.code for each in drafts)
    template = _GRAD_ELSEWHERE if first.code is Code.GRAD_DEVICE and not is_move else _MESSAGES[first.code][count > 1]
    if first.topic is Topic.SETTING:
        template = _SETTING
    return template.format(
        call=site.title,
        subject=first.subject,
        count=count,
        csharp=first.torchsharp,
        pytorch=first.pytorch,
        party=first.party,
    )
