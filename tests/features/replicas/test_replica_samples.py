import gzip
import random
import subprocess
import sys

import pytest

import sharpcheck
from sharpcheck import Code, Verdict
from support.paths import ROOT

# The code, words on the finding's line and on its cause's, and words of its message.
SAMPLES = {
    "replica-init": (Code.REPLICAS_START_UNEQUAL, "Build().to(gpu)", "Linear(6, 5)", "0.weight on cuda:1, cuda:2"),
    "replica-aliasing": (Code.REPLICAS_SHARE, "model.to(gpu)", None, "0.weight on cuda:2"),
    "rnn-stale-weights": (
        Code.FOREIGN_WEIGHTS,
        "flatWeights[0]",
        "replica.flatWeights =",
        "inputWeight gets no gradient",
    ),
    "sharded-embedding": (Code.SHARD_UPDATE, "ForEach(shardOptimizers", "[shard], Rate", "8 times as far"),
}


def told(report):
    return [(each.code, each.line, each.cause_line, each.step, each.message) for each in report.errors]


@pytest.mark.parametrize("sample", SAMPLES)
def test_a_broken_sample_gives_one_error_at_the_line_at_fault(sample):
    path = ROOT / "samples" / sample / "broken.cs"
    code, at_fault, cause, words = SAMPLES[sample]
    report, lines = sharpcheck.compare(path, timeout=300), ["", *path.read_text().splitlines()]
    [error] = report.errors

    assert (report.exit_code, error.code) == (1, code)
    assert error.step in (None, 1)
    assert at_fault in lines[error.line]
    assert cause in lines[error.cause_line] if cause else error.cause_line is None
    assert words in error.message
    assert "cuda:" in error.message


@pytest.mark.parametrize("sample", SAMPLES)
def test_a_fixed_sample_agrees(sample):
    report = sharpcheck.compare(ROOT / "samples" / sample / "fixed.cs", timeout=300)

    assert (report.exit_code, report.findings, report.unchecked) == (0, (), ()), str(report)


def test_a_trace_gives_the_same_finding_even_on_one_cpu(tmp_path):
    trace = tmp_path / "shards.trace"
    live = sharpcheck.compare(ROOT / "samples/sharded-embedding/broken.cs", trace=trace, steps=1, timeout=300)

    assert told(sharpcheck.replay_trace(trace, on="cpu")) == told(live) != []


def test_a_run_that_is_stopped_between_two_replicas_steps_is_unchecked(compare):
    report = compare(
        """
        var replicas = new[] { 0, 1 }.Select(at => Linear(2, 2, false).to(device(DeviceType.CUDA, at))).ToList();
        replicas[1].load_state_dict(replicas[0].state_dict());
        SharpCheck.Expect.Replicas(replicas);
        replicas.ForEach(each => each.call(randn(3, 2).to(each.weight.device)).mean().backward());
        var mean = stack(replicas.Select(each => each.weight.grad!.cpu())).mean([0]);
        replicas.ForEach(each => each.weight.grad!.copy_(mean));
        replicas.ForEach(each => { optim.SGD(each.parameters(), 0.1).step(); Other(); });
        void Other() => ones(1, requires_grad: true).backward();
        """,
        steps=1,
    )

    assert (report.verdict, report.errors) == (Verdict.UNCHECKED, ()), str(report)
    assert [each.reason for each in report.unchecked] == ["the run ended before all replicas had the last update"]


def test_a_declaration_does_not_disturb_the_program(write):
    program = write("""
        manual_seed(0);
        SharpCheck.Expect.Replicas(new[] { 0, 1 }.Select(at => Linear(2, 2).to(device(DeviceType.CUDA, at))));
        Console.WriteLine(rand(1).item<float>());
    """)
    compared, alone = sharpcheck.compare(program, timeout=300), sharpcheck.run(program, timeout=300)

    assert (compared.verdict, alone.verdict) == (Verdict.DIFFERS, Verdict.RAN)
    assert compared.output == alone.output != ""


def test_the_benchmarks_program_trains_and_has_its_mistake(tmp_path):
    draws = random.Random(0)
    for part in ("train", "t10k"):
        (tmp_path / f"{part}-images-idx3-ubyte.gz").write_bytes(gzip.compress(bytes(16) + draws.randbytes(16 * 784)))
        (tmp_path / f"{part}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(bytes(8) + bytes(range(8)) * 2))
    arguments = ["replica-init", "broken", str(tmp_path), "0"]
    report = sharpcheck.compare(ROOT / "benchmarks/fashion_mnist.cs", arguments=arguments, timeout=300)

    assert [(each.code, each.step) for each in report.errors] == [(Code.REPLICAS_START_UNEQUAL, 1)]
    assert report.output.startswith("step 1 1\ncorrect ")


def test_the_benchmark_names_missing_data(tmp_path):
    command = [sys.executable, ROOT / "benchmarks/fashion_mnist.py", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)

    assert done.returncode == 2
    assert "lacks train-images-idx3-ubyte.gz" in done.stderr
