"""Programs that do not compile, throw, crash or never end."""

import pytest

import sharpcheck
from sharpcheck import Code, Devices, Verdict


def test_compiler_errors_are_on_the_programs_own_lines(compare):
    report = compare("""
        var x = ones(3);
        x.no_such_method();
        int n = "three";
    """)

    assert report.exit_code == 2
    assert [(problem.code, problem.line) for problem in report.problems] == [("CS1061", 3), ("CS0029", 4)]
    assert f"{report.program}(4,17): error CS0029:" in str(report)


def test_mixed_devices_name_the_line_that_put_each_tensor_there(compare):
    report = compare("""
        var model = Linear(3, 1);
        model.to(device("cuda:0"));
        var x = ones(2, 3).to(device("cuda:1"));
        var scaled = x * 2;
        model.call(scaled);
    """)
    [problem] = report.problems

    assert (report.exit_code, report.findings, problem.line) == (3, (), 6)
    assert problem.notes[0].startswith(
        "PyTorch throws too: RuntimeError: Expected all tensors to be on the same device"
    )
    assert problem.notes[1:] == (
        "weight, bias are on cuda:0, put there by to() at line 3.",
        "input is on cuda:1, put there by to() at line 4.",
    )


def test_an_exception_that_only_torchsharp_throws_is_a_difference(compare):
    report = compare("""
        GRU(4, 5).call(randn(6, 4));
    """)

    assert report.verdict is Verdict.DIFFERS
    assert [(finding.code, finding.line) for finding in report.findings] == [(Code.ONLY_TORCHSHARP_THROWS, 2)]
    assert report.problems[0].notes == ("PyTorch does not throw here.",)


def test_the_programs_own_exception_passes_through_a_callback_and_stays_text(compare):
    report = compare("""
        Sequential(new Throws()).call(ones(1));
        class Throws() : Module<Tensor, Tensor>("throws") {
            public override Tensor forward(Tensor x) => throw new Exception("\\u001b[31mred");
        }
    """)

    assert (report.verdict, report.findings, report.problems[0].line) == (Verdict.FAILED, (), 4)
    assert "\\x1b[31mred" in str(report)


def test_using_what_has_been_disposed_is_a_difference_even_if_it_is_caught(compare):
    report = compare("""
        var layer = Linear(2, 2);
        layer.Dispose();
        try { layer.call(ones(2)); } catch (InvalidOperationException) { }
        var x = ones(2);
        x.Dispose();
        x.sum();
    """)

    assert [(each.code, each.line, each.cause_line) for each in report.findings] == [("SC1060", 4, 3), ("SC1060", 7, 6)]
    assert (report.verdict, report.problems[0].line) == (Verdict.DIFFERS, 7)
    assert "has been disposed" in report.message


def test_reading_a_tensor_as_the_wrong_csharp_type_is_not_a_difference(compare):
    report = compare("""
        try { arange(3).data<float>(); } catch (ArgumentException) { }
        arange(3).sum().item<float>();
    """)

    assert (report.verdict, report.findings, report.problems[0].line) == (Verdict.FAILED, (), 3)


def test_a_limit_of_the_virtual_gpus_is_not_a_difference(compare):
    report = compare('ones(2, 2, complex64, device: device("cuda:0")).nansum();')

    assert (report.verdict, report.findings) == (Verdict.FAILED, ())
    assert "not supported on virtual GPUs" in report.message


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        ("while (true) { }", "did not end within 8 seconds"),
        ('Environment.FailFast("stop");', "crashed with signal SIGABRT"),
    ],
)
def test_findings_outlive_a_hang_or_a_crash(compare, ending, words):
    report = compare(f"\ninit.trunc_normal_(zeros(100), std: 0.02);\nones(1);\n{ending}", timeout=8)

    assert (report.verdict, report.errors[0].line, report.problems[0].line) == (Verdict.DIFFERS, 2, 3)
    assert words in report.message


@pytest.mark.parametrize(
    ("ending", "verdict"),
    [
        ("Environment.Exit(0);", Verdict.AGREES),
        ("return 7;", Verdict.FAILED),
        ('new Thread(() => { Thread.Sleep(300); throw new Exception("late"); }).Start();', Verdict.FAILED),
    ],
)
def test_other_ways_to_end(compare, ending, verdict):
    assert compare(f"ones(1).sum(); {ending}").verdict is verdict


def test_a_run_that_compared_nothing_is_not_a_pass(compare):
    report = compare(
        'Console.WriteLine($"{string.Join("|", args)} {cuda.device_count()}");', arguments=["a b", "--c"], devices=3
    )

    assert (report.exit_code, report.output, report.devices) == (5, "a b|--c 3\n", Devices("virtual", 3))


def test_real_devices_are_the_machines_own(write):
    report = sharpcheck.compare(
        write("ones(2).sum(); Console.Write(cuda.device_count());"), devices="real", timeout=180
    )

    assert (report.verdict, report.devices) == (Verdict.AGREES, Devices("real", int(report.output)))
    assert "real GPU" in str(report)


@pytest.mark.parametrize(
    "update",
    [
        "foreach (var optimizer in optimizers) optimizer.step();",
        "using (no_grad()) foreach (var p in model.parameters()) p.sub_(p.grad * 0.1);",
    ],
)
def test_an_endless_training_is_judged_after_its_steps(compare, update):
    report = compare(
        f"""
        var model = Linear(2, 1);
        var optimizers = model.parameters().Select(p => optim.SGD([p], 0.1)).ToList();
        while (true) {{
            model.zero_grad();
            var loss = model.call(ones(2)).sum();
            loss.backward();
            {update}
            Console.Write(loss.item<float>() < 100 ? "." : "!");
        }}
        """,
        steps=3,
    )

    assert (report.verdict, report.stopped_after, report.output) == (Verdict.AGREES, 3, "...")
