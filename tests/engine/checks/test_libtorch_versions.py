"""A program on an older libtorch. A trace is made to say so, and to hold what that release gives."""

import pytest
import torch

import sharpcheck
from sharpcheck import Verdict
from sharpcheck.engine.twins.old_kernels import mkl_bernoulli_
from sharpcheck.features.repro.choosing import Choice
from support import forging
from support.in_process import replay

PROGRAM = """using TorchSharp; using static TorchSharp.torch; using static TorchSharp.torch.nn; manual_seed(1);
    var x = linspace(1, 2, 24).view(1, 1, 3, 8);
    functional.scaled_dot_product_attention(x, x, x, ones(3, 3, dtype: ScalarType.Bool).tril(-1));
    Dropout(0.5).call(ones(100, requires_grad: true)).sum().backward();
    zeros(200).exponential_();
    ones(5, dtype: float16).sqrt();
    var layer = Linear(1, 7);
    init.ones_(layer.weight); init.constant_(layer.bias, 0.5f); init.constant_(layer.bias[0], -0.99999994f);
    Sequential(layer, ReLU()).call(ones(1, 1)).sum().backward();
    Sequential(BatchNorm1d(2), Dropout(0.5), Linear(2, 2)).call(randn(9, 2));
    tensor(new[] { 1f, 0, 1, 1 }).topk(2);
"""


@pytest.fixture(scope="module")
def trace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("versions")
    (folder / "program.cs").write_text(PROGRAM)
    live = sharpcheck.compare(folder / "program.cs", trace=folder / "trace", timeout=180)
    assert (live.verdict, live.findings) == (Verdict.AGREES, ()), str(live)
    return folder / "trace"


@pytest.fixture
def on(trace, tmp_path):
    def report(libtorch, edit):
        described, events, blobs = forging.read(trace)
        described["versions"]["libtorch"] = libtorch
        edit(events, blobs)
        return replay(forging.write(tmp_path / "edited", events, blobs, described))

    return report


def codes(report):
    return [(each.code, each.line) for each in report.findings]


def write_into(tensor, blobs, index, value):
    values = torch.frombuffer(bytearray(blobs[tensor["data"]]), dtype=torch.float32)
    values[index] = value
    blobs.append(values.numpy().tobytes())
    tensor["data"] = len(blobs) - 1


def results_of(events, shape):
    return [each for each in events if isinstance(each.get("result"), dict) and each["result"].get("shape") == shape]


@pytest.mark.parametrize(
    ("libtorch", "elements", "code"),
    [("2.1.0", 8, "SC2012"), ("2.5.1", 8, "SC1007"), ("2.1.0", 9, "SC1007")],
    ids=["as it was", "not in that release", "more than that"],
)
def test_a_change_counts_only_where_it_gives_torchsharps_values(on, libtorch, elements, code):
    def edit(events, blobs):
        write_into(results_of(events, [1, 1, 3, 8])[-1]["result"], blobs, slice(elements), torch.nan)

    report = on(libtorch, edit)
    assert codes(report) == [(code, 3)]
    assert ("because of libtorch 2.1," in report.findings[0].message) == (code == "SC2012")


def test_repro_files_nothing_against_torchsharp_for_it(on):
    report = on(
        "2.1.0",
        lambda events, blobs: write_into(results_of(events, [1, 1, 3, 8])[-1]["result"], blobs, slice(8), torch.nan),
    )
    with pytest.raises(sharpcheck.UsageError, match="not TorchSharp's doing"):
        Choice(None, None).among(report)


def test_what_an_old_libtorch_draws_otherwise_is_taken_as_input(on):
    def edit(events, blobs):
        numbers = [number for each in events if (number := each.get("generators", {}).get("cpu")) is not None]
        # Those before the dropout and before the exponential draw. The first is from before the seed.
        for number in numbers[1:3]:
            blobs[number] = torch.Generator().manual_seed(100 + number).get_state().numpy().tobytes()

    report = on("2.5.1", edit)
    assert [each for each in codes(report) if each[1] != 1] == []
    assert [(each.line, each.essential) for each in report.unchecked] == [(5, False)]
    assert on("2.7.1", edit).findings[-1].occurrences > report.findings[-1].occurrences


def test_a_build_without_mkl_has_its_masks_repeated_too(on):
    def edit(events, _):
        """Leaves the dropout in the Sequential as the first."""
        first, last = ([each.get("site", {}).get("line") for each in events].index(line) for line in (4, 5))
        generators = [each["generators"] for each in events[first:last] if "generators" in each][-1]
        events[first : last + 1] = [events[last] | {"generators": generators}]

    report = on("2.5.1", edit)
    assert (report.verdict, report.findings, report.unchecked) == (Verdict.AGREES, (), ()), str(report)


def test_a_mask_is_drawn_as_libtorch_2_1_with_mkl_drew_it():
    mask = mkl_bernoulli_(torch.zeros(40, dtype=torch.int32), 0.7, generator=torch.Generator().manual_seed(5))
    assert "".join(map(str, mask.tolist())) == "1001100111101101100111111001100111010111"


@pytest.mark.parametrize(("dtype", "code"), [("Half", "SC2012"), ("Long", "SC1011")])
def test_a_missing_kernel_is_libtorchs_if_the_program_chose_the_dtype(on, dtype, code):
    def edit(events, _):
        message = f"\"sqrt_vml_cpu\" not implemented for '{dtype}'"
        results_of(events, [5])[-1].update(result=None, error={"id": 999, "type": "Exception", "message": message})

    assert codes(on("2.1.0", edit)) == [(code, 6)]


@pytest.mark.parametrize(("libtorch", "grad", "found"), [("2.7.1", 0, []), ("2.7.1", 9, [9]), ("2.10.0", 0, [9])])
def test_a_relu_that_other_rounding_has_closed_is_allowed_for(on, libtorch, grad, found):
    def edit(events, blobs):
        for leaf in [each for each in events if "leaves" in each][-1]["leaves"]:
            if leaf["shape"][:1] == [7]:
                write_into(leaf["grad"], blobs, 0, grad)

    assert [each.line for each in on(libtorch, edit).findings] == found


@pytest.mark.parametrize(("indices", "found"), [([3, 0], []), ([0, 2], []), ([0, 1], [11]), ([3, 3], [11])])
def test_other_kernels_may_pick_others_of_equal_elements(on, indices, found):
    def edit(events, blobs):
        blobs.append(torch.tensor(indices).numpy().tobytes())
        [each for each in events if each.get("result")][-1]["result"]["items"][1]["data"] = len(blobs) - 1

    assert [each.line for each in on("2.7.1", edit).findings] == found
