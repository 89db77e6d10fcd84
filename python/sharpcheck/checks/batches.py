"""Checks which samples a DataLoader has put in a batch. The twin takes them from C#, so no comparison would tell."""

from sharpcheck.checks.comparison import Comparison, Mismatch
from sharpcheck.findings import Code
from sharpcheck.replay.invocation import Invocation
from sharpcheck.replay.mapping.data import Loader


def check_samples(comparison: Comparison, call: Invocation) -> None:
    loader = call.receiver
    if not isinstance(loader, Loader) or call.site.name not in ("fetch", "collate"):
        return
    indices, size = list(call["indices"]), loader.loader.batch_size
    if not indices or size is None:
        return
    if len(indices) > size or (loader.loader.drop_last and len(indices) < size):
        comparison.add(Mismatch(Code.RESULT_VALUE, "the batch", f"{len(indices)} samples", f"{size} samples"))
    elif loader.order == "shuffled" and len(set(indices)) < len(indices):
        comparison.add(Mismatch(Code.RESULT_VALUE, "the batch", "a sample twice", "each sample once"))
    elif loader.order == "sequential":
        # The program may begin anew at any time, so it can be any one of PyTorch's batches.
        first = indices[0] - indices[0] % size
        if indices != (expected := list(range(first, first + len(indices)))):
            one, other = next(pair for pair in zip(indices, expected, strict=True) if pair[0] != pair[1])
            comparison.add(Mismatch(Code.RESULT_VALUE, "the batch", f"sample {one}", f"sample {other}"))
