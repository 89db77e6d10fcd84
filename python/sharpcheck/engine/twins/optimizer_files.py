"""Reads the files that TorchSharp's optimizers save.

One has the optimizer's name, the numbers of groups and of parameters, each group's options, and each parameter's state.
"""

from dataclasses import dataclass
from typing import Any

from sharpcheck.engine.twins.checkpoints import Reader

_ADAM = "beta1 beta2 eps weight_decay"
# The options after the two rates, and the state. A tensor marked `?` has a flag before it, and may be absent.
_LAYOUTS = {
    "SGD": ("momentum dampening weight_decay nesterov maximize", "momentum_buffer?"),
    "ASGD": ("maximize lambd alpha weight_decay t0", "step eta mu ax"),
    "Adam": (f"{_ADAM} amsgrad maximize", "step exp_avg exp_avg_sq max_exp_avg_sq?"),
    "AdamW": (f"{_ADAM} amsgrad maximize", "step exp_avg exp_avg_sq max_exp_avg_sq?"),
    "Adamax": (_ADAM, "step exp_avg exp_inf"),
    "NAdam": (f"{_ADAM} momentum_decay", "step mu_product exp_avg exp_avg_sq"),
    "RAdam": (_ADAM, "step exp_avg exp_avg_sq"),
    "Adagrad": ("lr_decay initial_accumulator_value eps weight_decay", "step sum"),
    "Adadelta": ("rho eps weight_decay maximize", "step square_avg acc_delta"),
    "RMSProp": ("maximize momentum alpha eps weight_decay centered", "step square_avg momentum_buffer? grad_avg?"),
    "Rprop": ("maximize etaminus etaplus min_step max_step", "step prev step_size"),
}
_FLAGS = ("nesterov", "maximize", "amsgrad", "centered")
_NUMBERS = {"step": "q", "eta": "d", "mu": "d", "mu_product": "d"}


@dataclass(frozen=True)
class OptimizerFile:
    groups: list[dict[str, Any]]
    states: list[dict[str, Any]]


def has_known_layout(optimizer: str) -> bool:
    return optimizer in _LAYOUTS


def read(optimizer: str, content: bytes) -> OptimizerFile:
    """Raises Unmapped if the bytes are not what an optimizer of this class saves."""
    reader = Reader(content)
    reader.text()
    options, state = (each.split() for each in _LAYOUTS[optimizer])
    options = ["InitialLearningRate", "LearningRate", *options]
    group_count, state_count = reader.number(), reader.number()
    groups = [{name: reader.plain("?" if name in _FLAGS else "d") for name in options} for _ in range(group_count)]
    states = [{name.rstrip("?"): _entry(reader, name) for name in state} for _ in range(state_count)]
    return OptimizerFile(groups, states)


def _entry(reader: Reader, name: str) -> Any:
    if name in _NUMBERS:
        return reader.plain(_NUMBERS[name])
    return None if name.endswith("?") and not reader.plain("?") else reader.tensor()
