"""Turns the labels on when the first tensor goes to a GPU. Until then, ops and questions cost what they always do."""

import sys
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from sharpcheck.system.labelled_devices import _composites, _questions
from sharpcheck.system.labelled_devices._dispatch import MODE

_C: Any = torch._C
_thread = threading.local()


def patch() -> None:
    mode_class: Any = torch.inference_mode
    mode_class.__exit__ = _keeping_dispatch(mode_class.__exit__)


@cache
def activate() -> None:
    _questions.patch()
    _composites.register()
    # A dispatch mode belongs to one thread, and a profiler is the only way to run code on all the others.
    threading.setprofile_all_threads(_enter_mode)
    _enter_mode()


def _enter_mode(*_: object) -> None:
    sys.setprofile(None)
    if not vars(_thread):
        _thread.has_mode = True
        _C._push_on_torch_dispatch_stack(MODE)


def _keeping_dispatch(leave: Callable[..., None]) -> Callable[..., None]:
    """The end of an inference mode puts back the dispatch keys of its start, when the labels may have been off."""

    def leave_and_keep(*arguments: Any) -> None:
        leave(*arguments)
        if _C._len_torch_dispatch_stack():
            for key in (_C.DispatchKey.Python, _C.DispatchKey.PythonTLSSnapshot):
                _C._dispatch_tls_set_dispatch_key_included(key, True)

    return leave_and_keep
