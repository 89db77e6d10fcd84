"""Datasets and loaders. The twin takes the order of the samples from C#, since the two shuffle by other means."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch.utils import data

from sharpcheck.engine.mapping.convention import nothing
from sharpcheck.engine.mapping.table import Effect, Table, never
from sharpcheck.engine.twins.errors import NotComputed
from sharpcheck.engine.twins.invocation import Invocation

rows = Table()

_DATASETS = "torch.utils.data.Dataset torch.utils.data.IterableDataset"
# The last is its place before 0.100.7.
_LOADERS = "Modules.DataLoader Modules.IterableDataLoader torch.utils.data.DataLoader"


class _ProgramDataset(data.Dataset[Any]):
    """Its samples are made by the program's own code, which is replayed as it runs."""

    def __len__(self) -> int:
        raise NotComputed("only the program's own code knows the length of its dataset")


@dataclass(frozen=True)
class Loader:
    loader: data.DataLoader[Any]
    device: torch.device | None
    """PyTorch's loader takes none, and its users move each batch."""
    order: Literal["sequential", "shuffled", "the program's"]


def _loader(call: Invocation) -> Loader:
    loader = data.DataLoader(call["dataset"], call["batchSize"], drop_last=call.get("drop_last", False))
    if all(parameter.name != "shuffle" for parameter in call.site.parameters):
        return Loader(loader, call.get("device"), "the program's")
    return Loader(loader, call.get("device"), "shuffled" if call.get("shuffle") else "sequential")


rows.add(_DATASETS, ".ctor", lambda call: _ProgramDataset())
rows.add("torch.utils.data", "TensorDataset", lambda call: data.TensorDataset(*call["tensors"]))
rows.add(f"{_DATASETS} Modules.TensorDataset", "get_Count", lambda call: len(call.receiver))
rows.add(f"{_DATASETS} Modules.TensorDataset", "GetTensor get_Item", lambda call: call.receiver[call["index"]])
rows.add("torch.utils.data", "DataLoader", _loader, calls_back=never)
rows.add(_LOADERS, ".ctor", _loader, calls_back=never)
rows.add(_LOADERS, "get_Count", lambda call: len(call.receiver.loader))
rows.add(
    _LOADERS, "get_batch_size get_drop_last get_dataset", lambda call: getattr(call.receiver.loader, call.site.name[4:])
)
rows.add(
    _LOADERS,
    "GetEnumerator get_sampler get_num_workers get_collate_fn get_Device get_DisposeBatch get_DisposeDataset",
    nothing,
    effect=Effect.HOUSEKEEPING,
)


# The host reports these two from inside a loader, since `foreach` and LINQ pull batches without naming TorchSharp.
@rows.row("Modules.DataLoader", "fetch")
def _fetch(call: Invocation) -> list[Any]:
    return call["samples"] or [call.receiver.loader.dataset[index] for index in call["indices"]]


@rows.row("Modules.DataLoader", "collate")
def _collate(call: Invocation) -> Any:
    batch, device = call.receiver.loader.collate_fn(_fetch(call)), call.receiver.device
    if device is None:
        return batch
    if isinstance(batch, dict):
        return {key: tensor.to(device) for key, tensor in batch.items()}
    return [tensor.to(device) for tensor in batch]
