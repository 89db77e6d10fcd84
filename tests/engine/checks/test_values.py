import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from sharpcheck.capture.bridge.tensor_views import load_tensor_views
from sharpcheck.engine.checks.values import Tolerance, gap, is_close, same_bits
from sharpcheck.engine.twins import kernels
from sharpcheck.engine.twins.registry import overwrite

quick = settings(derandomize=True, database=None, deadline=None, max_examples=50)
scales = st.integers(-20, 20).map(lambda power: 10.0**power)


def sample(scale, dtype=torch.float32):
    return (torch.rand(50, generator=torch.Generator().manual_seed(0), dtype=dtype) + 0.5) * scale


@quick
@given(scales, st.sampled_from([torch.float32, torch.float64]))
def test_a_few_ulps_are_rounding_at_any_scale(scale, dtype):
    values = sample(scale, dtype)
    assert gap(values * (1 + 4 * torch.finfo(dtype).eps), values, Tolerance()) is None


@quick
@given(scales, st.integers(0, 49))
def test_one_element_off_by_a_thousandth_is_found_at_any_scale(scale, index):
    values = sample(scale)
    wrong = values.clone()
    wrong[index] *= 1.001
    assert gap(wrong, values, Tolerance()).rule.startswith(f"1 of 50 elements, the worst at [{index}]")


def test_a_huge_mask_does_not_hide_its_neighbours():
    assert gap(torch.tensor([-1e9, 1.0, 2.1]), torch.tensor([-1e9, 1.0, 2.0]), Tolerance()) is not None


@pytest.mark.parametrize(
    ("one", "other", "agrees"),
    [
        (math.nan, math.nan, True),
        (math.inf, math.inf, True),
        (math.nan, 1, False),
        (math.inf, -math.inf, False),
        (1, math.inf, False),
    ],
)
def test_special_values(one, other, agrees):
    assert (gap(torch.tensor([one, 1.0]), torch.tensor([other, 1.0]), Tolerance()) is None) == agrees


def test_integers_must_be_equal():
    assert gap(torch.tensor([2**60 + 1]), torch.tensor([2**60]), Tolerance()).torchsharp == str(2**60 + 1)


def test_a_step_is_judged_by_its_update():
    before = torch.full((3,), 2.0)
    pytorch, csharp = before - 1e-3, before - 1.01e-3
    assert gap(csharp, pytorch, Tolerance()) is None
    assert gap(csharp, pytorch, Tolerance(lambda: 1e-3, before=before)) is not None
    assert gap(pytorch.nextafter(before), pytorch, Tolerance(lambda: 1e-3, before=before)) is None


def test_the_sign_of_zero_is_a_bit():
    assert not same_bits(torch.tensor(0.0), torch.tensor(-0.0))


def test_a_resync_leaves_backward_working_even_on_an_expanded_view():
    leaf = torch.ones(1, requires_grad=True)
    saved = leaf.exp()
    overwrite(saved.expand(3), torch.full((3,), 2.0))
    saved.sum().backward()
    assert leaf.grad.item() == 2.0


@settings(quick, max_examples=300)
@given(st.lists(st.sampled_from([0.0, 1e-3, -1.0, 1.0, 1e3]), min_size=1, max_size=40), st.integers(-12, 0))
def test_the_native_shortcut_passes_only_what_the_full_rule_does(numbers, power):
    twin = torch.tensor(numbers)
    off = twin.clone()
    off[0] += 3 * 10.0**power
    kernels.use(load_tensor_views())
    try:
        passes = is_close(off, twin, Tolerance())
    finally:
        kernels.use(kernels.Kernels())

    assert passes == (gap(off, twin, Tolerance()) is None)
