"""Storage, views and metadata, which kernels reach through CPU aliases."""

import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

GPU = torch.device("cuda:1")


def test_the_bytes_are_host_memory():
    tensor = torch.tensor([1, 2, 3], dtype=torch.uint8, device=GPU) * 2
    assert tensor.untyped_storage().device == GPU
    assert ctypes.string_at(tensor.data_ptr(), 3) == b"\2\4\6"


def test_views_share_storage_and_version():
    base = torch.zeros(2, 3, device=GPU)
    view = base.t()[1:]
    view.add_(1)
    assert base.tolist() == [[0, 1, 1]] * 2
    assert view._base is base
    assert base._version == view._version == 1


def test_a_changed_input_fails_backward():
    result = torch.ones(2, device=GPU, requires_grad=True).exp()
    result.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


def test_out_is_resized_along_with_the_tensors_that_share_its_storage():
    base = torch.zeros(1, device=GPU)
    out = base[:0]
    assert torch.add(torch.arange(100.0, device=GPU), 5, out=out) is out
    assert out.tolist() == list(range(5, 105))
    assert (base.data_ptr(), base.item(), base.untyped_storage().device) == (out.data_ptr(), 5, GPU)


def test_resize_keeps_the_values_and_the_device():
    tensor = torch.arange(3, device=GPU).resize_(1000)
    assert (tensor[:3].tolist(), tensor.untyped_storage().device) == ([0, 1, 2], GPU)


def test_a_storage_can_be_made_and_resized():
    storage = torch.UntypedStorage([1, 2, 3], device=GPU)
    assert (storage.resize_(50).tolist()[:3], storage.nbytes(), storage.device) == ([1, 2, 3], 50, GPU)
    assert (storage.resize_(0).nbytes(), storage.device) == (0, GPU)
    assert torch.UntypedStorage(2).resize_(3).device.type == "cpu"


def test_set_shares_the_source():
    source = torch.zeros(4, device=GPU)
    target = torch.empty(0, device=GPU).set_(source.untyped_storage(), 1, (2,)).fill_(1)
    assert source.tolist() == [0, 1, 1, 0]
    assert target.set_(source).is_set_to(source)
    assert target.set_().untyped_storage().device == GPU
    assert target.resize_(5).add_(1).untyped_storage().device == GPU


def test_overlap_is_detected():
    tensor = torch.arange(4.0, device=GPU)
    with pytest.raises(RuntimeError, match="refer to a single memory location"):
        tensor[1:].add_(tensor[:-1])


def test_conjugate_and_negative_bits():
    tensor = torch.tensor([1 + 2j], device=GPU).conj()
    assert tensor.is_conj()
    assert tensor.imag.is_neg()
    assert (tensor.imag + 0).tolist() == [-2]
    assert (tensor[None] @ tensor[None]).item() == (1 - 2j) ** 2
    assert tensor.cpu().tolist() == [1 - 2j]


def test_inference_mode():
    normal = torch.ones(2, device=GPU)
    with torch.inference_mode():
        result = (normal + 1).mul_(2)
    assert (result.is_inference(), result.tolist(), (result + 1).is_inference()) == (True, [4, 4], False)
    with pytest.raises(RuntimeError, match="Inplace update to inference tensor"):
        result.add_(1)


def test_zero_size():
    empty = torch.empty(0, 3, device=GPU)
    assert (empty + 1).untyped_storage().device == GPU
    assert empty.sum(0).tolist() == [0, 0, 0]


def test_memory_format_is_kept():
    image = torch.ones(2, 3, 4, 4, device=GPU).to(memory_format=torch.channels_last)
    assert image.relu().stride() == image.stride()


def test_long_lists_with_repeats():
    parts = list(torch.arange(40.0, device=GPU).split(1)) + [torch.ones(1, device=GPU) for _ in range(40)]
    assert torch.cat(parts * 2).tolist() == (list(range(40)) + [1] * 40) * 2


def test_pinned_memory():
    pinned = torch.ones(8).pin_memory()
    assert pinned.is_pinned()
    assert pinned[3:].is_pinned()
    assert torch.empty(2, pin_memory=True).is_pinned()
    assert not pinned.clone().is_pinned()
    assert not pinned.to(GPU).is_pinned()


def test_another_thread_never_sees_an_input_on_the_cpu():
    shared = torch.ones(300, 300, device=GPU)
    with ThreadPoolExecutor(1) as pool:
        work = pool.submit(lambda: [(shared @ shared)[0, 0].item() for _ in range(20)])
        seen = {shared.device}
        while not work.done():
            seen |= {shared.device, shared[0].neg().device}
    assert (seen, work.result()) == ({GPU}, [300] * 20)


@pytest.mark.filterwarnings("ignore:The AccumulateGrad node")
def test_threads_train_on_their_own_current_devices():
    shared = torch.ones(8, device=GPU, requires_grad=True)
    all_set = threading.Barrier(4, timeout=60)

    def train(index):
        torch.cuda.set_device(index)
        all_set.wait()
        for _ in range(50):
            loss = (shared.cuda() * 2).sum()
            loss.backward()
        return loss.device.index

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(train, range(4))) == [0, 1, 2, 3]
    assert (shared.grad.tolist(), torch.cuda.current_device()) == ([400] * 8, 0)
