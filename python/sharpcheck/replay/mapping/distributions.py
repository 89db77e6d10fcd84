"""Probability distributions."""

from typing import Any

import torch

from sharpcheck.replay.errors import Unmapped
from sharpcheck.replay.invocation import Invocation
from sharpcheck.replay.mapping.convention import lookup, member
from sharpcheck.replay.mapping.table import Outcome, Table

rows = Table()


@rows.row("torch.distributions", "*")
def _make(call: Invocation) -> Any:
    if call.take("generator") is not None:
        raise Unmapped("PyTorch's distributions take no generator")
    return call.call(lookup(call.site.name, torch.distributions))


rows.add("Distribution", "*", member)
rows.add(
    "Distribution",
    "sample rsample",
    lambda call: getattr(call.receiver, call.site.name)(torch.Size(call.values[0] or ()) if call.values else ()),
    outcome=Outcome.SAMPLE,
)
