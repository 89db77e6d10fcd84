from collections.abc import Iterator

import pytest


@pytest.fixture(autouse=True)
def _restore_generators_and_device() -> Iterator[None]:
    import torch

    with torch.random.fork_rng(range(8)), torch.cuda.device(0):
        torch.manual_seed(0)
        yield
