"""What is written is what is read."""

import dataclasses
import json

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from sharpcheck.capture.trace import archive, spool, tensors
from sharpcheck.capture.trace.fields import Fields
from sharpcheck.model import events
from support import forging

DTYPES = (torch.bool, torch.uint8, torch.int64, torch.bfloat16, torch.float32, torch.complex128)


def round_trip(tensor):
    blobs = []
    encoded = tensors.encode(tensor, lambda data: blobs.append(bytearray(data)) or len(blobs) - 1)
    return tensors.TensorReader(blobs.__getitem__, lambda device: device).read(Fields(json.loads(json.dumps(encoded))))


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.integers(0, 4), st.sampled_from((0, 1, 2, 3, 4, 12, 200))), max_size=4),
    st.integers(0, 5),
    st.sampled_from(DTYPES),
    st.sampled_from(("cpu", "cuda:2")),
)
def test_any_view_keeps_its_values_and_a_copy_of_it_its_strides(dimensions, offset, dtype, device):
    memory = (torch.arange(2500) % 97).to(device, dtype)
    view = memory.as_strided([size for size, _ in dimensions], [stride for _, stride in dimensions], offset)
    read = round_trip(view)

    assert (read.dtype, read.device) == (view.dtype, view.device)
    assert torch.equal(read, view)
    if view.numel() and all(size > 1 and stride < 200 for size, stride in dimensions):
        assert read.stride() == view.stride()
        assert read.clone().stride() == view.clone().stride()


def test_huge_strides_take_no_memory():
    described = {"dtype": "uint8", "device": "cpu", "shape": [2], "strides": [1 << 62], "offset": 1 << 62, "data": 0}
    read = tensors.TensorReader(lambda _: bytearray(b"\1\2"), lambda device: device).read(Fields(described))
    assert (read.tolist(), read.untyped_storage().nbytes()) == ([1, 2], 2)


def test_a_tensor_that_was_recorded_can_still_be_resized():
    tensor = torch.ones(2)
    round_trip(tensor)
    assert tensor.resize_(100).numel() == 100


def test_blobs_are_found_across_shards_and_beyond_the_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "_SHARD_BYTES", 1000)
    monkeypatch.setattr(archive, "_CACHED_BYTES", 3000)
    monkeypatch.setattr(spool, "_REMEMBERED_BLOBS", 8)
    writer = spool.SpoolWriter(tmp_path)
    data = [each for number in range(1, 40) for each in (bytes([number]) * 70 * number, b"weights")]
    numbers = [writer.store(each) for each in data]
    assert set(numbers[1::2]) == {1}

    with archive.Archive(forging.write(tmp_path / "t", [], spool.Spool(tmp_path).blobs())) as opened:
        assert [opened.blob(number) for number in numbers] == data
        assert len(opened._cached) < 4


def test_a_new_field_of_an_event_gets_a_place_in_the_format():
    """If this fails, write and read the field under an optional name, document it, and then add it here."""
    classes = [each for each in vars(events).values() if dataclasses.is_dataclass(each)]
    assert {each.__name__: " ".join(field.name for field in dataclasses.fields(each)) for each in classes} == {
        "Content": "source name start end files is_recorded decoded",
        "Parameter": "name type optional omitted default by_ref from_number",
        "Site": "line column type name kind parameters returns saved zero_is_dtype receiver_type file library",
        "TensorView": "id storage data requires_grad is_leaf grad is_parameter",
        "Choice": "type name",
        "Numbers": "data",
        "Callback": "key",
        "Listing": "id items",
        "ObjectView": "id type library state",
        "ModuleView": "id type own complete overrides training parameters buffers transient children fields "
        "only digest tensors",
        "GroupView": "id options_id options",
        "OptimizerView": "id type groups held first_group",
        "Thrown": "id type message",
        "Modes": "grad inference",
        "Call": "id thread parent site arguments modes",
        "Return": "call thread result error arguments content reread leaves modes settings all_leaves",
        "Enter": "call thread callback receiver arguments optimizer",
        "Exit": "call thread result error",
        "Plumbing": "site arguments result error",
        "Freed": "tensors storages objects",
        "Stack": "frames",
        "Uncaught": "id type message file line column",
        "Ending": "exit_code exception stopped_after",
    }
