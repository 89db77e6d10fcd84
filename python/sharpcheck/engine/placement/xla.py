"""All that only torch_xla needs. The rest of a replay on it runs on virtual GPUs too, and is tested there."""

import os
from functools import partial
from typing import Any

from torch import nn

from sharpcheck.engine.mapping import Rule
from sharpcheck.engine.mapping.meanings import meaning_of
from sharpcheck.engine.placement.one_device_rule import CautiousRelocation
from sharpcheck.engine.twins.errors import Unmapped
from sharpcheck.engine.twins.invocation import Invocation
from sharpcheck.model.errors import InstallationError


class OnXla(CautiousRelocation):
    def run(self, rule: Rule, call: Invocation) -> Any:
        if any(device.type == "xla" for device in call.devices()):
            if meaning_of(call.site).asks_strides:
                raise Unmapped("XLA's tensors have no strides")
            if call.site.type == "TorchSharp.torch.Generator":
                raise Unmapped("XLA has no generators that a program can make")
        return super().run(rule, call)


def relocation(count: int) -> tuple[OnXla, str]:
    """For a run that had `count` GPUs. Also gives torch_xla's version."""
    # Read at the import, and only on a machine with no TPU.
    os.environ.setdefault("CPU_NUM_DEVICES", str(max(count, 1)))
    try:
        import torch_xla
    except ImportError as error:
        raise InstallationError(
            f"torch_xla cannot be imported ({error}). Install `sharpcheck[xla]` in an environment of its own, "
            "and put the folder of its libpython on LD_LIBRARY_PATH."
        ) from error
    # The import replaces these. Its GRU works only on the default device, and its clipping on one device at a time.
    for owner, name in ((nn, "GRU"), (nn.utils, "clip_grad_norm_")):
        setattr(owner, name, getattr(getattr(owner, name), "_orig", getattr(owner, name)))
    devices = torch_xla.devices()[:count]
    return OnXla(devices, "torch_xla", partial(_sync, torch_xla, len(devices))), str(torch_xla.__version__)


def _sync(torch_xla: Any, count: int) -> None:
    """`sync` runs the work of the default device alone. The first is left as the default."""
    for index in reversed(range(count)):
        torch_xla.device(index)
        torch_xla.sync()
