"""Reads the files that TorchSharp's optimizers save.

One has the optimizer's name, the numbers of groups and of parameters, each group's options, and each parameter's state.
"""

from dataclasses import dataclass
from typing import Any

import torch

from sharpcheck.engine.twins import options, python_files
from sharpcheck.engine.twins.checkpoints import Reader
from sharpcheck.model.content import Content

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

    def state_dict_for(self, twin: torch.optim.Optimizer) -> dict[str, Any]:
        """As PyTorch would have saved it. The file does not say which parameters are in which group."""
        groups = twin.state_dict()["param_groups"]
        if (len(groups), sum(len(each["params"]) for each in groups)) != (len(self.groups), len(self.states)):
            raise ValueError("the checkpoint has other numbers of parameters or of groups than the optimizer")
        for group, saved in zip(groups, self.groups, strict=True):
            for name, value in saved.items():
                # PyTorch has an initial rate only once a scheduler has set it.
                if name != "InitialLearningRate" or value != saved["LearningRate"] or "initial_lr" in group:
                    options.write(group, name, value)
        # PyTorch has no state before the first step.
        started = {at: each for at, each in enumerate(self.states) if each.get("step") != 0 or "sum" in each}
        state = {at: {key: value for key, value in each.items() if value is not None} for at, each in started.items()}
        return {"state": state, "param_groups": groups}


def has_known_layout(optimizer: str) -> bool:
    return optimizer in _LAYOUTS


def read(optimizer: str, content: Content | None) -> OptimizerFile:
    """Raises Unmapped if the bytes are not what an optimizer saves, and ValueError if they are another class's."""
    names, state = (each.split() for each in _LAYOUTS[optimizer])
    names = ["InitialLearningRate", "LearningRate", *names]
    with Reader(content) as reader:
        if (written := reader.text()) != optimizer:
            raise ValueError(f"{python_files.title(content)} holds the state of {written}, and not of {optimizer}")
        group_count, state_count = reader.number(), reader.number()
        groups = [{name: reader.plain("?" if name in _FLAGS else "d") for name in names} for _ in range(group_count)]
        states = [{name.rstrip("?"): _entry(reader, name) for name in state} for _ in range(state_count)]
    return OptimizerFile(groups, states)


def unpickle(optimizer: str, content: Content | None) -> OptimizerFile:
    """The same of a state dict in PyTorch's format. What it lacks is None."""
    names, state = (each.replace("?", "").split() for each in _LAYOUTS[optimizer])
    saved = dict(python_files.pickled(content))
    groups = [{name: options.read(group, name) for name in ("LearningRate", *names)} for group in saved["param_groups"]]
    entries = [saved["state"].get(at, {}) for group in saved["param_groups"] for at in group["params"]]
    return OptimizerFile(groups, [{name: _plain(name, each.get(name)) for name in state} for each in entries])


def _plain(name: str, value: Any) -> Any:
    return value.item() if name in _NUMBERS and isinstance(value, torch.Tensor) else value


def _entry(reader: Reader, name: str) -> Any:
    if name in _NUMBERS:
        return reader.plain(_NUMBERS[name])
    return None if name.endswith("?") and not reader.plain("?") else reader.tensor()
