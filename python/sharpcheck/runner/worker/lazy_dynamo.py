"""Puts off importing torch._dynamo, which takes most of a second.

PyTorch's optimizers and torch.distributed import it only to keep its compiler out, or to ask how that is set. Anything
else that asks for it gets the real one.
"""

import importlib
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

_NAME = "torch._dynamo"


class _StandIn(ModuleType):
    """Has a few of a module's members. Any other is taken from the real module."""

    def __init__(self, name: str, **members: object) -> None:
        super().__init__(name)
        self._members = members

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__path__":
            raise AttributeError(name)
        if isinstance(sys.modules.get(_NAME), _StandIn):
            if name in self._members:
                return self._members[name]
            del sys.modules[_NAME]
            vars(torch).pop("_dynamo", None)
        return getattr(importlib.import_module(self.__name__), name)


def _disable(function: Callable[..., Any] | None = None, *_: object, **__: object) -> Callable[..., Any]:
    return function or (lambda decorated: decorated)


def install() -> None:
    if _NAME not in sys.modules:
        sys.modules[_NAME] = vars(torch)["_dynamo"] = _StandIn(
            _NAME,
            disable=_disable,
            graph_break=lambda *_: None,
            trace_rules=_StandIn(f"{_NAME}.trace_rules", clear_lru_cache=lambda: None),
            # The default. To change it takes the real module.
            utils=_StandIn(f"{_NAME}.utils", get_optimize_ddp_mode=lambda: "ddp_optimizer"),
        )
