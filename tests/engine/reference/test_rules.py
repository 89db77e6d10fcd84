import subprocess
import sys

import pytest
import torch
from torch import nn

from sharpcheck import UsageError, reference
from sharpcheck.reference import Aspect


@pytest.fixture
def trained():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)).to("cuda:0")
    model[1].weight = model[0].weight
    model.register_buffer("mask", torch.ones(2, device="cuda:0"), persistent=False)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.ones(1, 2, device="cuda:0")).sum().backward()
    optimizer.step()
    return model, optimizer


def broken(expected, *owners):
    return {(each.subject, each.aspect) for each in reference.violations(expected, reference.layout_of(*owners))}


def test_a_move_takes_grads_and_buffers_and_leaves_optimizer_state(trained):
    after = reference.after_move(reference.layout_of(*trained), "cuda:1")

    assert str(after["0.bias"].grad.placement.device) == str(after["mask"].placement.device) == "cuda:1"
    assert str(after.optimizers[0][0].state["exp_avg"].device) == "cuda:0"
    assert after.is_held("0.bias")
    assert after["0.weight"].identity == after["1.weight"].identity


def test_a_grad_left_behind_is_named_with_both_devices(trained):
    model, _ = trained
    expected = reference.after_move(reference.layout_of(model), "cpu")
    model.to("cpu")
    model[0].bias.grad.data = model[0].bias.grad.to("cuda:0")

    [violation] = reference.violations(expected, reference.layout_of(model))
    assert str(violation) == "0.bias.grad: device should be cpu, and is cuda:0"


def test_a_replaced_parameter_breaks_identity_ties_and_the_optimizer(trained):
    model, _ = trained
    expected = reference.after_move(reference.layout_of(*trained), "cuda:0")
    model[1].weight = nn.Parameter(model[1].weight.detach())

    assert broken(expected, *trained) == {
        ("0.weight", Aspect.TIES),
        ("1.weight", Aspect.TIES),
        ("1.weight", Aspect.IDENTITY),
        ("1.weight", Aspect.OPTIMIZER),
        ("1.weight.grad", Aspect.CLEARING),
    }


def test_moved_optimizer_state_and_a_forgotten_buffer_are_violations(trained):
    model, optimizer = trained
    expected = reference.after_move(reference.layout_of(*trained), dtype=torch.float64)
    model.double()
    model.mask = model.mask.float()
    state = optimizer.state[model[0].weight]
    state["exp_avg"] = state["exp_avg"].cpu()

    assert broken(expected, *trained) == {("mask", Aspect.DTYPE), ("optimizer 0, parameter 0, exp_avg", Aspect.DEVICE)}


@pytest.mark.parametrize(("asked", "done"), [(True, False), (False, True)])
def test_zeros_and_none_are_told_apart(trained, asked, done):
    model, _ = trained
    expected = reference.after_zero_grad(reference.layout_of(model), asked)
    model.zero_grad(done)

    assert ("0.bias.grad", Aspect.CLEARING) in broken(expected, model)


def test_a_move_to_meta_makes_new_parameters(trained):
    model, _ = trained
    expected = reference.after_move(reference.layout_of(*trained), "meta")
    model.to("meta")

    assert not expected.is_held("0.bias")
    assert broken(expected, *trained) == set()


def test_wrong_arguments_are_named(trained):
    layout = reference.layout_of(trained[0])
    with pytest.raises(UsageError, match=r"not torch\.int32"):
        reference.after_move(layout, dtype=torch.int32)
    with pytest.raises(UsageError, match="has 0 optimizers"):
        reference.after_zero_grad(layout, optimizer=0)


def test_the_reference_and_the_checks_need_nothing_of_dotnet():
    code = (
        "import sys, sharpcheck.reference, sharpcheck.engine.lockstep;"
        "print([name for name in sys.modules if name in ('clr', 'pythonnet') or name.startswith('sharpcheck._built')])"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"
