"""A recipe stands in for a rule, so a rule that could do otherwise for other values must not get one."""

import pytest
import torch

from sharpcheck.engine.mapping import Rule
from sharpcheck.engine.mapping.recipes import recipe_of
from sharpcheck.engine.twins.invocation import Invocation
from sharpcheck.engine.twins.registry import Twins
from sharpcheck.engine.twins.twin_globals import TwinGlobals
from sharpcheck.model import events


def recipe_for(run):
    """Of `x.add(2.0, alpha: 3)`."""
    parameters = (
        events.Parameter("other", "Scalar", False, False, None, False),
        events.Parameter("alpha", "Int64", True, False, 1, False),
    )
    site = events.Site(1, 1, "TorchSharp.torch.Tensor", "add", "virtual", parameters, "Tensor", [], False)
    view = events.TensorView(1, 1, torch.ones(2), False, True, None, False)
    call = Invocation(events.Call(1, 1, None, site, [view, 2.0, 3], events.Modes(True, False)), Twins(), TwinGlobals())
    run(call)
    return recipe_of(Rule(run), call)


def test_a_rule_that_hands_its_values_on_gets_a_recipe_in_which_only_the_optional_number_is_fixed():
    recipe = recipe_for(lambda call: call.call(call.receiver.add))

    assert (recipe.function, recipe.leaves, recipe.fixed) == (torch.Tensor.add, 3, (2,))
    assert (recipe.parts, recipe.names, recipe.constants) == ((0, 1, ~0), ("other", "alpha"), (3,))


def test_a_recipe_keeps_the_order_and_the_constants_of_its_rule():
    recipe = recipe_for(lambda call: call.apply(torch.full_like, call.receiver, 7))

    assert (recipe.function, recipe.parts, recipe.constants) == (torch.full_like, (0, ~0), (7,))


@pytest.mark.parametrize(
    "run",
    [
        pytest.param(lambda call: call.receiver + call["other"], id="calls PyTorch itself"),
        pytest.param(lambda call: call.apply(torch.neg, call.receiver).abs(), id="works on the result"),
        pytest.param(lambda call: call.apply(torch.abs, call.apply(torch.neg, call.receiver)), id="calls twice"),
        pytest.param(lambda call: call.apply(torch.add, call.receiver, -call["other"]), id="works on a number"),
        pytest.param(lambda call: call.apply(torch.add, call.receiver, call["other"] or 1), id="tests a number"),
        pytest.param(lambda call: call.apply(torch.add, call.receiver, float(call["other"])), id="converts a number"),
        pytest.param(lambda call: call.apply(torch.add, call.receiver, call.receiver.dim()), id="reads a tensor"),
        pytest.param(lambda call: call.apply(torch.add, call.receiver, torch.ones(2)), id="makes a tensor"),
        pytest.param(lambda call: call.apply(torch.add, call.receiver, len(call.twins.tensors)), id="reads the twins"),
    ],
)
def test_a_rule_that_does_more_gets_no_recipe(run):
    assert recipe_for(run) is None
