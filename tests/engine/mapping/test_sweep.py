from dataclasses import replace

from engine.mapping.sweep import running
from engine.mapping.sweep.cases import Generator
from engine.mapping.sweep.plan import sweep
from engine.mapping.sweep.running import Fate


def test_a_slice_of_the_mapped_overloads_agrees_or_differs_as_the_catalogue_says(api):
    done = sweep(api, seed=1, sample=400)
    assert [f"{each.case} {each.fate}: {each.detail}" for each in done.faults] == []
    assert len(done.reached) >= 0.8 * len(done.members)


def test_only_a_compared_call_reaches_its_overload(api):
    (case,) = Generator(api).cases(next(each for each in api.members if each.path == "torch.Tensor.abs"))
    calls = {
        "x.abs();": Fate.AGREES,
        "nn.init.trunc_normal_(x);": Fate.KNOWN,
        "x.view(3);": Fate.BOTH_REFUSE,
        "x.std(0L, type: float64);": Fate.UNCHECKED,
    }
    results = running.run([replace(case, call=call) for call in calls], seed=0)
    assert {each.case.call: each.fate for each in results} == calls
    (known,) = (each for each in results if each.fate is Fate.KNOWN)
    assert replace(known, findings=[replace(each, known=()) for each in known.findings]).fate is Fate.UNEXPLAINED


def test_no_case_runs_in_a_process_where_tensor_has_thrown(api):
    (case,) = Generator(api).cases(next(each for each in api.members if each.path == "torch.Tensor.abs"))
    tell = "throw new Exception(Environment.ProcessId.ToString());"
    calls = [tell, tell, "tensor(new[] { 1, 2 }, float32, requires_grad: true);", tell]
    first, second, throwing, last = running.run([replace(case, call=call) for call in calls], seed=0)

    assert throwing.fate is Fate.KNOWN
    assert first.thrown == second.thrown != last.thrown
