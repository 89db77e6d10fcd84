"""The two captures are held to the same report."""

import pytest

import sharpcheck
from sharpcheck import Verdict
from sharpcheck.report.formats.json_form import to_json
from support.paths import CASES, SAMPLES

PROGRAMS = [
    *(SAMPLES / name / "broken.cs" for name in ("stale-grads", "zero-grad", "replica-init", "sharded-embedding")),
    *(CASES / name for name in ("traces/everything.cs", "plumbing.cs", "dynamic.cs", "reflection.cs", "hop.cs")),
    *sorted(CASES.glob("differs/*.cs")),
]


def both(path, **options):
    reports = [sharpcheck.compare(path, capture=each, timeout=180, **options) for each in ("shared", "separate")]
    assert [each.capture for each in reports] == ["shared", "separate"]
    shared, separate = (to_json(each) | {"capture": None, "memory": None} for each in reports)
    assert separate == shared
    for one, other in zip(reports[0].memory, reports[1].memory, strict=True):
        assert (one.device, one.peak, one.lines) == (other.device, other.peak, other.lines)
        # This estimate moves a little with the collector's timing.
        assert one.pytorch_peak == pytest.approx(other.pytorch_peak, rel=0.05)
    assert reports[1].output == reports[0].output
    return reports[1]


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_program_has_one_report_under_both(path):
    assert both(path).calls.compared


def test_tensors_of_every_form(write):
    report = both(
        write("""
        manual_seed(1);
        var table = randn(64, 128, device: CUDA);
        var column = table[.., 3].expand(2, 64).t().sum();
        var wave = randn(3, dtype: complex128).conj() * 2;
        var sparse = eye(3).to_sparse().to_dense();
        var nothing = zeros(0, 3).view(3, 0) + ones(1, device: CPU);
        var shape = ones(2, 2, device: META).matmul(ones(2, 2, device: META));
        var small = randn(4).to(bfloat16).exp();
        var steps = quantize_per_tensor(rand(4), 0.1, 0, ScalarType.QInt8).dequantize();
        var leaf = randn(3, requires_grad: true);
        var inner = leaf * 2;
        inner.retain_grad();
        inner.square().sum().backward();
        Console.WriteLine(inner.grad.sum().item<float>());
        using (inference_mode()) (leaf * 3).add_(1);
        """)
    )

    assert report.verdict is Verdict.AGREES


def test_an_address_that_is_used_again_is_another_tensor(write):
    report = both(
        write("""
        var total = zeros(2);
        for (var step = 0; step < 300; step++)
        {
            using var scope = NewDisposeScope();
            total.add_(full(2, step).sqrt());
        }
        """)
    )

    assert report.verdict is Verdict.AGREES


def test_a_large_matrix_that_is_written_through_a_pointer_is_read_again(write):
    report = both(
        write("""
        var values = new float[128 * 64];
        Tensor own = zeros(128, 64), borrowed = from_array(values).view(128, 64);
        var elements = own.data<float>();
        for (var step = 0; step < 3; step++)
        {
            elements[step, 0] = values[step] = step + 1;
            Console.WriteLine((own + borrowed).sum().item<float>());
        }
        """)
    )

    assert (report.verdict, report.output.split()) == (Verdict.AGREES, ["2", "6", "12"])


def test_a_large_matrix_that_libtorch_writes_with_no_new_version_is_read_again(write):
    report = both(
        write("""
        manual_seed(1);
        var model = Linear(100, 100);
        model.call(randn(8, 100)).square().sum().backward();
        nn.utils.clip_grad_norm_(model.parameters(), 0.5);
        nn.utils.clip_grad_value_(new[] { model.weight }, 0.001);
        optim.SGD(model.parameters(), 0.1).step();
        """)
    )

    assert report.verdict is Verdict.AGREES


def test_steps_and_an_original():
    report = both(SAMPLES / "port/Port.cs", against=SAMPLES / "port/original.py", steps=3)

    assert report.port.pairs


def test_a_program_that_asks_for_a_gpu_where_it_has_none_fails_and_does_not_differ(write):
    report = sharpcheck.compare(write("ones(2).to(CUDA);"), capture="separate", devices="real", timeout=180)

    if report.devices.count:
        pytest.skip("this machine has a GPU")
    assert (report.verdict, report.findings) == (Verdict.FAILED, ()), str(report)
