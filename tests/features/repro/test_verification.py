"""Outputs can differ and still not show the finding."""

import pytest

from sharpcheck import Code, ReproductionError
from sharpcheck.features.repro.sightings import Probe, Symptom, gist_of
from sharpcheck.features.repro.verification import ProgramOutput, run_python, verify
from sharpcheck.model.options import Options

VALUES = Symptom(Code.RESULT_VALUE, "")
REFUSAL = "RuntimeError: size draft for weight: 3 against 4"
PYTORCH_THROWS = Symptom(Code.ONLY_PYTORCH_THROWS, gist_of(REFUSAL))


def check(csharp, python, expected):
    verify(
        VALUES,
        Probe((), "w[1]", expected, 2e-7),
        ProgramOutput(f"w[1]: {csharp}\n"),
        ProgramOutput(f"w[1]: {python}\n"),
    )


@pytest.mark.parametrize(
    ("csharp", "python"),
    [
        ("[0.1, 1, 1E-05]", "[0.10000000149011612, 1.0, 9.999999747378752e-06]"),
        ("[0,5, \N{MINUS SIGN}1,25]", "[0.5, -1.25]"),
        ("[NaN, -∞, Infinity]", "[nan, -inf, inf]"),
        ("Float32", "torch.float32"),
        ("Byte", "torch.uint8"),
        ("cuda", "cuda:0"),
    ],
)
def test_two_ways_to_print_one_thing_are_no_difference(csharp, python):
    with pytest.raises(ReproductionError, match="no longer differ"):
        check(csharp, python, python)


@pytest.mark.parametrize(
    ("csharp", "python"), [("0.5", "0.25"), ("NaN", "0.25"), ("cuda:0", "cuda:1"), ("[2]", "[2, 1]")]
)
def test_a_difference_counts_only_if_python_prints_what_the_twin_had(csharp, python):
    check(csharp, python, python)
    with pytest.raises(ReproductionError, match="another reason"):
        check(csharp, python, "0.3")


def test_drift_is_allowed_only_where_it_is_small_beside_the_difference():
    check("0.5", "0.25001", "0.25")
    with pytest.raises(ReproductionError, match="another reason"):
        check("0.25002", "0.25001", "0.25")


def test_a_slip_in_the_python_is_not_the_exception_that_was_found():
    slipped = run_python("print('before')\ndef f():\n    return undefined\nf()\n", 0, Options(timeout=60))
    assert slipped == ProgramOutput("before\n", "NameError: name 'undefined' is not defined")

    for symptom in (PYTORCH_THROWS, VALUES):
        with pytest.raises(ReproductionError, match="throws for another reason: NameError"):
            verify(symptom, Probe(()), ProgramOutput("no exception"), slipped)
    with pytest.raises(ReproductionError, match="no longer throws"):
        verify(PYTORCH_THROWS, Probe(()), ProgramOutput("no exception"), ProgramOutput("no exception"))
    verify(PYTORCH_THROWS, Probe(()), ProgramOutput("no exception"), ProgramOutput("", REFUSAL.replace("3", "2")))
