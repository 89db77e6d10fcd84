"""The Python API around the tensors."""

import copy
import io
import pickle

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

GPU = torch.device("cuda:1")


def saved_and_loaded(value, map_location=None, **save_options):
    file = io.BytesIO()
    torch.save(value, file, **save_options)
    file.seek(0)
    return torch.load(file, map_location)


def test_queries():
    assert torch.cuda.is_available()
    assert torch.cuda.device_count() == torch.accelerator.device_count() == 8
    assert torch.cuda.get_device_name(7) == "Virtual GPU"
    torch.cuda.empty_cache()
    torch.cuda.synchronize(7)
    with pytest.raises(RuntimeError, match="invalid device ordinal"):
        torch.cuda.synchronize(8)


def test_the_current_device():
    torch.cuda.set_device(2)
    with torch.cuda.device(5):
        assert torch.cuda.current_device() == torch.ones(1).cuda().device.index == 5
    assert nn.Linear(1, 1).cuda().weight.device.index == torch.ones(1, device="cuda").device.index == 2


def test_printing():
    assert repr(torch.tensor([1.5, 2], device=GPU)) == "tensor([1.5000, 2.0000], device='cuda:1')"


@pytest.mark.parametrize(
    "duplicate",
    [copy.deepcopy, saved_and_loaded, lambda value: saved_and_loaded(value, _use_new_zipfile_serialization=False)],
    ids=["deepcopy", "save", "legacy save"],
)
def test_copies_keep_the_device_and_the_sharing(duplicate):
    original = torch.arange(4.0, device=GPU)
    base, view = duplicate([original, original[2:]])
    view.zero_()
    assert (base.device, base.tolist(), original.tolist()) == (GPU, [0, 1, 0, 0], [0, 1, 2, 3])


def test_pickling():
    module = nn.Linear(2, 2).to(GPU)
    torch.testing.assert_close(pickle.loads(pickle.dumps(module)).state_dict(), module.state_dict())


@pytest.mark.parametrize(("location", "device"), [("cpu", "cpu"), (GPU, "cuda:1"), ({"cuda:2": "cuda:3"}, "cuda:3")])
def test_map_location(location, device):
    loaded = saved_and_loaded(torch.arange(2, device="cuda:2"), location)
    assert (str(loaded.device), loaded.tolist()) == (device, [0, 1])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_libtorchs_own_archives():
    """torch::save and torch::load, which TorchSharp calls, go through the same code."""
    module, file = nn.Linear(2, 2).to(GPU), io.BytesIO()
    torch.jit.save(torch.jit.trace(module, torch.ones(2, device=GPU)), file)
    file.seek(0)
    torch.testing.assert_close(torch.jit.load(file).weight, module.weight)


def test_streams_and_events():
    stream, start, end = torch.cuda.Stream(), torch.cuda.Event(enable_timing=True), torch.cuda.Event(True)
    with torch.cuda.stream(stream):
        assert torch.cuda.current_stream() == stream
        start.record()
        torch.ones(2, device="cuda").record_stream(stream)
        end.record()
    torch.cuda.current_stream().wait_stream(stream)
    assert torch.cuda.current_stream() == torch.cuda.default_stream() != stream
    assert start.elapsed_time(end) > 0


def test_data_parallel_matches_one_device():
    module, batch = nn.Linear(3, 2), torch.randn(5, 3)
    parallel = nn.DataParallel(copy.deepcopy(module).to(GPU), device_ids=[1, 2, 3])
    module(batch).square().sum().backward()
    result = parallel(batch)
    result.square().sum().backward()
    assert result.device == GPU
    torch.testing.assert_close(parallel.module.weight.grad, module.weight.grad.to(GPU))


def test_checkpointing_draws_the_same_mask_again():
    ones = torch.ones(64, device=GPU, requires_grad=True)
    result = checkpoint(nn.Dropout(), ones, use_reentrant=False)
    result.sum().backward()
    assert torch.equal(ones.grad, result)


def test_a_grad_scaler_skips_an_overflow():
    weight = nn.Parameter(torch.ones(1, device=GPU))
    optimizer, scaler = torch.optim.SGD([weight], lr=0.25), torch.amp.GradScaler(init_scale=4)
    for factor in (torch.inf, 1):
        optimizer.zero_grad()
        scaler.scale((weight * factor).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
    assert (weight.item(), scaler.get_scale()) == (0.75, 2)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_loader_pins_its_batches():
    loader = torch.utils.data.DataLoader(torch.ones(4, 2), batch_size=2, pin_memory=True)
    assert [batch.is_pinned() for batch in loader] == [True, True]
