"""What a label could get wrong where a real device cannot. test_labels.py runs these on labelled GPUs."""

import numpy
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.overrides import TorchFunctionMode

CPU, GPU, OTHER = torch.device("cpu"), torch.device("cuda:1"), torch.device("cuda:2")


def ones(device, **options):
    return torch.ones(2, 2, device=device, **options)


PLACED = {
    "like": (lambda: torch.zeros_like(ones(GPU)), GPU),
    "like, on the CPU": (lambda: torch.rand_like(ones(GPU), device="cpu"), CPU),
    "new, elsewhere": (lambda: ones(CPU).new_zeros(2, device=OTHER), OTHER),
    "new_tensor": (lambda: ones(GPU).new_tensor([1]), GPU),
    "as_tensor": (lambda: torch.as_tensor(ones(GPU), dtype=torch.int32), GPU),
    "to a tensor's": (lambda: ones(CPU).to(ones(GPU)), GPU),
    "type_as": (lambda: ones(GPU).type_as(ones(CPU)), CPU),
    "by a type's name": (lambda: ones(CPU).type("torch.cuda.DoubleTensor"), torch.device("cuda:0")),
    "a module to a tensor's": (lambda: nn.Linear(1, 1).to(ones(GPU)).weight, GPU),
    "to meta": (lambda: ones(GPU).to("meta"), torch.device("meta")),
    "what C++ makes for a GPU": (lambda: F.one_hot(ones(GPU).long()), GPU),
    "what C++ makes for the CPU": (lambda: F.one_hot(ones(CPU).long()), CPU),
}


@pytest.mark.parametrize(("call", "device"), PLACED.values(), ids=PLACED)
def test_placed(call, device):
    assert call().device == device


def test_the_default_device():
    with GPU:
        made = [torch.ones(1), torch.tensor([1]), torch.randperm(3), nn.Linear(1, 1).weight, ones("cpu")]
        filled = torch.full((2,), 3.0, out=torch.empty(2))
    assert [each.device for each in made] == [GPU] * 4 + [CPU]
    assert (filled.device, filled.tolist()) == (GPU, [3, 3])


def test_the_places_of_a_split_must_be_on_the_cpu():
    assert [each.device for each in ones(GPU).tensor_split(torch.tensor([1]))] == [GPU, GPU]
    with pytest.raises(RuntimeError, match="to be on cpu, but it's on cuda:1"):
        ones(GPU).tensor_split(torch.tensor([1], device=GPU))


@pytest.mark.parametrize("convert", [torch.as_tensor, torch.asarray])
def test_a_source_keeps_its_device_and_its_memory(convert):
    tensor, array = torch.zeros(2), numpy.zeros(2)
    assert [convert(each, device=GPU).add_(1).device for each in (tensor, array)] == [GPU, GPU]
    assert (tensor.device, tensor.tolist(), array.tolist()) == (CPU, [0, 0], [0, 0])


@pytest.mark.parametrize("move", [lambda x: x.to(GPU), lambda x: ones(GPU).copy_(x)], ids=["to", "copy_"])
def test_a_grad_comes_back_to_its_leaf(move):
    x = ones(OTHER, requires_grad=True)
    for _ in range(2):
        (move(x).sum() + x.sum().to(GPU)).backward()
    assert (x.grad.device, x.grad.unique().tolist()) == (OTHER, [4])


def test_a_grad_that_is_left_behind_fails_the_next_backward():
    x = ones(GPU, requires_grad=True)
    x.sum().backward()
    x.data = x.data.to(OTHER)
    assert (x.device, x.grad.device) == (OTHER, GPU)
    with pytest.raises(RuntimeError, match="two devices, cuda:1 and cuda:2"):
        x.sum().backward()
    with pytest.raises(RuntimeError, match="attempting to assign a gradient with device type 'cpu'"):
        x.grad = ones(CPU)
    with pytest.raises(RuntimeError, match="expected device cuda:2 but got cpu"):
        (x * 2).backward(ones(CPU))


def test_an_optimizers_state_stays_where_it_was_made():
    layer = nn.Linear(2, 2).to(GPU)
    optimizer = torch.optim.SGD(layer.parameters(), momentum=0.9)
    layer(ones(GPU)).sum().backward()
    optimizer.step()
    layer.to(OTHER)
    with pytest.raises(RuntimeError, match="same device"):
        optimizer.step()


def test_grads_on_several_devices_are_clipped_together():
    leaves = [ones(each, requires_grad=True) for each in (GPU, OTHER, CPU, GPU)]
    torch.autograd.backward([each.sum() for each in leaves])
    assert nn.utils.clip_grad_norm_(leaves, 1).item() == 4
    assert [(each.grad.device, round(each.grad.norm().item(), 3)) for each in leaves] == [
        (each.device, 0.5) for each in leaves
    ]


def test_views_and_conjugates_inside_an_op_in_inference_mode():
    x, signal = ones(GPU), torch.randn(3, 4, dtype=torch.complex64)
    expected = numpy.fft.irfft2(signal.numpy().conj(), norm="forward")
    with torch.inference_mode():
        assert x.chunk(2)[0]._version == x.flatten()._version == x._version
        assert torch.fft.hfft2(signal.to(GPU)).cpu().numpy() == pytest.approx(expected, abs=1e-4)


def test_a_function_mode_sees_a_move_as_one_call():
    class Watching(TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), options=None):
            names.append(function.__name__)
            return function(*arguments, **options or {})

    names = []
    with Watching():
        torch.tensor([1.0], device=GPU).to(OTHER).cpu()
    assert names == ["tensor", "to", "cpu"]
