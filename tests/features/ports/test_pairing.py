"""Pairing looks at a few of the port's weights, and must choose as if it had looked at all."""

from hypothesis import given, settings
from hypothesis import strategies as st

from sharpcheck.features.ports.records import Layer, Weight
from sharpcheck.features.ports.weights.pairing import Pairing

LAYERS = st.lists(
    st.tuples(
        st.sampled_from(["net", "other"]),
        st.sampled_from(["0", "1", "2", "fc1", "fc2", "blocks.0.q", "blocks.1.q", "blocks.1.k", "head"]),
        st.sampled_from([(2, 2), (2, 3), (3, 2), (4, 2)]),
        st.sampled_from([("weight",), ("weight", "bias"), ("weight", "running_mean"), ("gain",)]),
        st.booleans(),
        st.booleans(),
        st.integers(0, 2),
    ),
    max_size=12,
)


class LookingAtAll(Pairing):
    def _candidates_for(self, own):
        return [each for each in self._port if self._fits(own, each)]


def weights_of(layers):
    weights = {}
    for owner, (root, path, shape, roles, is_library, is_held, given_to) in enumerate(layers):
        for role in roles:
            key, layer = len(weights) + 1, Layer(path, "Linear", None, is_library)
            weight = Weight(
                key, shape if role == "weight" else shape[:1], None, None, "", f"{path}.{role}", root, owner
            )
            weight.layer, weight.is_statistic, weight.is_held = layer, role == "running_mean", is_held
            weight.first_use, weight.first_input = key * 7 % 11, (0, given_to)
            weights[key] = weight
    return weights


@settings(max_examples=200, derandomize=True, deadline=None)
@given(LAYERS, LAYERS, st.booleans())
def test_it_pairs_as_a_search_through_all_weights_does(port, original, starts_alike):
    port, original = weights_of(port), weights_of(port * starts_alike + original)
    links = []
    for pairing in (Pairing(()), LookingAtAll(())):
        pairing.update_weights(port, original)
        links.append([pairing.pair(key) for key in original])

    assert links[0] == links[1]
