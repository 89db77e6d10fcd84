"""The rules of comparing, each on the smallest program that needs it."""

import numpy
import pytest

from sharpcheck import Code, UsageError, Verdict, replay_trace


def found(report):
    assert report.verdict in (Verdict.AGREES, Verdict.DIFFERS, Verdict.UNCHECKED), str(report)
    return [(finding.code, finding.line, finding.cause_line) for finding in report.findings]


def test_only_an_omitted_argument_takes_pytorchs_default(compare):
    report = compare("""
        var (a, b) = (randn(4, 5).log_softmax(1), randn(4, 5).softmax(1));
        F.kl_div(a, b, log_target: true, reduction: Reduction.Sum);
        var pair = (F.kl_div(a, b, log_target: true, reduction: Reduction.Sum),
                    F.kl_div(a, b, reduction: Reduction.Sum));
        var chosen = a.numel() > 0 ? F.kl_div(a, b, true, Reduction.Sum)
                                   : F.kl_div(a, b, reduction: Reduction.Sum);
    """)

    assert found(report) == [(Code.RESULT_VALUE, 5, None)]


def test_one_cause_gives_one_finding_with_its_values_stack_and_module(compare):
    report = compare("""
        manual_seed(1); var model = Sequential(("block", new Block()));
        for (var i = 0; i < 3; i++) model.call(ones(100)).sum().exp();
        class Block() : Module<Tensor, Tensor>("block") {
            public override Tensor forward(Tensor x) => Noise() * x;
            static Tensor Noise() => init.trunc_normal_(zeros(100), std: 0.02);
        }
    """)
    [finding] = report.findings
    csharp, pytorch = finding.arrays()

    assert (finding.line, finding.occurrences, finding.module) == (6, 3, "block")
    assert [(frame.method, frame.line) for frame in finding.stack] == [
        ("Block.Noise", 6),
        ("Block.forward", 5),
        ("the top level", 3),
    ]
    assert numpy.unique(csharp).size == 1
    assert pytorch.shape == (100,) and 0.015 < pytorch.std() < 0.025


def test_another_stream_is_a_warning_and_a_wrong_distribution_an_error(compare):
    report = compare("""
        Embedding(50, 8, device: device("cuda:1"));
        init.xavier_normal_(zeros(20, 20));
    """)

    assert found(report) == [(Code.RANDOM_STREAM, 2, None), (Code.STATE_VALUE, 3, None)]


def test_a_seed_that_misses_the_gpus_matters_only_once_they_draw(compare):
    report = compare("""
        manual_seed(1);
        cuda.manual_seed_all(1);
        randn(2, device: device("cuda:0"));
        manual_seed(2);
        randn(2).to(device("cuda:0"));
        randn(2, device: device("cuda:0"));
    """)

    assert found(report) == [(Code.RANDOM_STREAM, 7, 5)]


def test_a_step_that_is_not_replayed_is_not_a_pass_and_raises_no_alarm(compare):
    report = compare("""
        var layer = Linear(2, 1);
        var optimizer = optim.SGD(layer.parameters(), 0.1);
        F.pad(layer.call(ones(2)), 1).sum().backward();
        optimizer.step();
        layer.call(ones(2));
    """)

    assert (found(report), report.exit_code) == ([], 5)
    assert [(each.call, each.line) for each in report.unchecked if each.essential] == [
        ("pad()", 4),
        ("backward()", 4),
    ]


def test_callbacks_run_once_on_gpus_and_in_every_optimizer(compare):
    report = compare("""
        var gpu = device("cuda:1");
        var model = Sequential(Linear(3, 4), Tanh(), Linear(4, 1)).to(gpu);
        var (x, hooks, closures) = (randn(6, 3).to(gpu), 0, 0);
        model.register_forward_hook(_ => hooks++);
        Tensor Loss() {
            closures++;
            model.zero_grad();
            var parts = Split.apply(model.call(x));
            var loss = (parts[0] * parts[1] - 1).square().mean();
            loss.backward();
            return loss;
        }
        var lbfgs = optim.LBFGS(model.parameters().Where(p => p.requires_grad), 0.5, max_iter: 8, tolerange_grad: 1e-7);
        for (var i = 0; i < 3; i++) lbfgs.step(Loss);
        optim.SGD(model.parameters(), 0.1, momentum: 0.9).step(Loss);
        optim.AdamW(model.parameters(), weight_decay: 0.1).step(Loss);
        Console.Write($"{closures > 10} {hooks == closures} {Split.Backwards == closures}");
        class Split : autograd.MultiTensorFunction<Split> {
            public static int Backwards;
            public override string Name => "Split";
            public override List<Tensor> forward(autograd.AutogradContext ctx, params object[] vars) =>
                [(Tensor)vars[0] * 2, (Tensor)vars[0] + 1];
            public override List<Tensor> backward(autograd.AutogradContext ctx, List<Tensor> grads) {
                Backwards++;
                return [grads[0] * 2 + grads[1]];
            }
        }
    """)

    assert (found(report), report.unchecked, report.output) == ([], (), "True True True")


def test_threads_that_draw_and_call_back_at_once_agree(compare):
    report = compare("""
        Parallel.For(0, 4, new ParallelOptions { MaxDegreeOfParallelism = 4 }, index => {
            var gpu = device(DeviceType.CUDA, index);
            var model = Sequential(Linear(3, 3), new Wide(), Dropout(0.5)).to(gpu);
            var optimizer = optim.SGD(model.parameters(), 0.01);
            for (var step = 0; step < 10; step++) {
                model.zero_grad();
                using (no_grad()) model.call(randn(4, 3).to(gpu));
                model.call(randn(4, 3, device: gpu)).sum().backward();
                optimizer.step();
            }
        });
        class Wide() : Module<Tensor, Tensor>("wide") {
            public override Tensor forward(Tensor x) => x + Task.Run(() => rand(3).to(x.device)).Result;
        }
    """)

    assert (found(report), report.unchecked) == ([], ())


def test_fields_that_pytorch_would_have_registered(compare):
    report = compare("""
        var model = new Net();
        model.eval();
        model.to(ScalarType.Float64);
        class Net() : Module<Tensor, Tensor>("net") {
            readonly Linear head = Linear(2, 2);
            public override Tensor forward(Tensor x) => head.call(x);
        }
    """)

    assert found(report) == [(Code.REGISTRATION, 2, None), (Code.TRAINING_MODE, 3, None), (Code.DTYPE, 4, 2)]


def test_the_programs_own_overrides_and_option_fields_raise_no_alarm(compare):
    report = compare("""
        var model = Sequential(("double", new Frozen()));
        model.eval();
        model.train();
        var optimizer = optim.SGD(model.parameters(), 0.1, momentum: 0.5);
        var group = (SGD.ParamGroup)optimizer.ParamGroups.First();
        for (var step = 1; step < 4; step++) {
            (group.LearningRate, group.Options.momentum) = (0.1 / step, 0.2 * step);
            model.zero_grad();
            model.call(randn(4, 2)).square().sum().backward();
            optimizer.step();
        }
        class Frozen : Module<Tensor, Tensor> {
            readonly BatchNorm1d _norm = BatchNorm1d(2);
            Linear Type { get; } = Linear(2, 2);
            public Frozen() : base("frozen") { register_module("norm", _norm); register_module("type", Type); }
            public override Tensor forward(Tensor x) => Type.call(_norm.call(x));
            public override void train(bool on = true) { base.train(on); _norm.eval(); }
        }
    """)

    assert (found(report), report.unchecked) == ([], ())


def test_a_state_dicts_live_entry_is_an_error_only_when_a_grad_flows_through_it(compare):
    report = compare("""
        var model = Linear(3, 1);
        var best = model.state_dict().ToDictionary(entry => entry.Key, entry => entry.Value.clone());
        model.load_state_dict(best);
        model.call(ones(3)).backward();
        var saved = model.state_dict();
        var anchor = saved["weight"] * 2;
        (model.weight * anchor).sum().backward();
    """)

    assert found(report) == [(Code.STATE_DICT_GRAD, 3, None), (Code.STATE_DICT_GRAD, 7, None), (Code.GRAD_VALUE, 8, 7)]


def test_batches_are_compared_however_they_are_pulled(compare):
    report = compare(
        """using static TorchSharp.torch.utils.data;
        var rows = TensorDataset(randn(6, 3).to(device("cuda:1")));
        foreach (var batch in DataLoader(rows, 4, shuffle: true, device: device("cuda:2"))) batch[0].sum();
        new DataLoader<IList<Tensor>, Tensor>(rows, 4, (some, _) => cat(some.Select(row => row[0]).ToList())).ToList();
        DataLoader(rows, 4).Sum(batch => batch[0].numel());
    """
    )

    assert (found(report), report.unchecked) == ([(Code.RESULT_DEVICE, 5, None)], ())


def test_what_is_saved_and_loaded_is_compared(compare, tmp_path):
    report = compare(
        """
        var (model, other) = (Linear(2, 2).to(device("cuda:0")), Linear(2, 2));
        model.save(args[0]);
        other.load(args[0], skip: ["bias"]);
        other.weight.save(args[0]);
        Tensor.load(args[0]).sum();
        ones(3).Save(args[0]);
        zeros(3).Load(new BinaryReader(new MemoryStream(File.ReadAllBytes(args[0]))));
        var drifting = new Drifting();
        drifting.call(ones(2));
        drifting.save(args[0]);
        class Drifting : Module<Tensor, Tensor> {
            Tensor total = zeros(2);
            public Drifting() : base("drifting") => register_buffer("total", total);
            public override Tensor forward(Tensor x) => total = total + x;
        }
        """,
        arguments=[str(tmp_path / "checkpoint")],
    )

    assert (found(report), report.unchecked) == ([(Code.REGISTRATION, 10, None), (Code.STATE_VALUE, 11, 10)], ())


def test_a_library_is_traced_and_reported_at_the_programs_line(compare):
    report = compare("""
        var model = torchvision.models.resnet18(num_classes: 3);
        model.call(randn(2, 3, 32, 32)).sum().backward();
        try { torchvision.ops.stochastic_depth(ones(2, 2), 0.5, torchvision.StochasticDepth.Mode.Row, true); }
        finally { model.call(randn(2, 5, 32, 32)); }
    """)

    assert (report.errors, report.unchecked, report.problems[0].line) == ((), (), 5), str(report)
    assert report.calls.compared > 250
    assert report.problems[0].notes[0].startswith("PyTorch throws too")


def test_arrays_that_were_not_kept_say_so(compare):
    [finding] = compare("init.trunc_normal_(zeros(100), std: 0.02);", keep_values=False).findings

    with pytest.raises(UsageError, match="keep_values"):
        finding.arrays()


def test_a_literal_zero_that_csharp_takes_for_a_dtype_is_replayed_as_written(compare):
    report = compare("""
        ones(2, 3).sum(0L);
        ones(2, 3).sum(ScalarType.Byte);
        ones(2, 3).sum(0);
    """)

    assert found(report) == [(Code.SHAPE, 4, None)]


def test_a_custom_modules_parts_can_be_listed_in_every_way(compare):
    report = compare("""
        var model = new Net().to(CUDA);
        Console.Write($"{model.named_children().Count()} {model.children().Count()} {model.parameters().Count()}");
        model.named_buffers().ToList().ForEach(each => model.get_buffer(each.name).sum());
        class Net : Module<Tensor, Tensor> {
            readonly ModuleList<BatchNorm1d> norms = new(BatchNorm1d(2), BatchNorm1d(2));
            readonly ParameterList gains = ParameterList(Parameter(ones(2)));
            public Net() : base("net") => RegisterComponents();
            public override Tensor forward(Tensor x) => x;
        }
    """)

    assert (found(report), report.unchecked, report.output) == ([], (), "2 2 5")


def test_the_programs_own_optimizers_are_replayed_call_by_call(compare):
    report = compare("""
        var model = Linear(3, 1);
        foreach (var optimizer in new OptimizerHelper[] { new Sign(model.parameters()), new Logged([model.weight]) })
            for (var step = 0; step < 3; step++) {
                optimizer.zero_grad();
                model.call(randn(4, 3)).square().sum().backward();
                optimizer.step();
            }
        class Sign : OptimizerHelper {
            public Sign(IEnumerable<Parameter> held) => _parameter_groups = [new ParamGroup { Parameters = held }];
            public override Tensor step(Func<Tensor> closure = null) =>
                _step<ParamGroup>(group => { foreach (var p in group.Parameters) p.sub_(p.grad.sign() / 9); });
        }
        class Logged(IEnumerable<Parameter> held) : Adam(held) {
            public override Tensor step(Func<Tensor> closure = null) { Console.Write("."); return base.step(); }
        }
    """)

    assert (found(report), report.verdict, report.output) == ([(Code.ZEROS_FOR_NONE, 5, None)], Verdict.AGREES, "...")


@pytest.mark.parametrize(("layer", "hidden"), [("Linear", ""), ("RNNCell", ", null")])
def test_a_move_that_orphans_an_optimizer_is_the_cause_of_its_exception(compare, layer, hidden):
    report = compare(f"""
        var model = {layer}(2, 2);
        var optimizer = optim.Adam(model.parameters());
        model.to(CUDA);
        model.call(ones(1, 2, device: CUDA){hidden}).sum().backward();
        optimizer.step();
    """)

    assert found(report)[-1] == (Code.ONLY_TORCHSHARP_THROWS, 6, 4)


def test_float32_rounding_inside_a_float64_result_is_refereed(compare):
    report = compare("""
        var gamma = distributions.Gamma(tensor(new[] { 0.5, 0.25, 0.15 }), tensor(0.5f));
        gamma.log_prob(ones(3));
        distributions.Exponential(tensor(new[] { 0.5, 0.25 })).variance.sum();
    """)

    assert found(report) == [(Code.RESULT_VALUE, 4, None)]


def test_a_long_run_raises_no_alarm_when_a_scalar_of_the_state_underflows(compare):
    report = compare("""
        var weight = Parameter(ones(2));
        var optimizer = optim.NAdam([weight]);
        weight.square().sum().backward();
        for (var step = 0; step < 200; step++) optimizer.step();
    """)

    assert found(report) == []


def test_a_complex_tensor_over_a_csharp_array_is_compared_wherever_the_array_lies(compare):
    report = compare("""
        for (var length = 3; length < 40; length++) {
            _ = new byte[length];
            var numbers = Enumerable.Range(1, length).Select(n => new System.Numerics.Complex(n, 1)).ToArray();
            frombuffer(numbers, ScalarType.ComplexFloat64, count: 1, offset: 2);
            tensor(numbers, names: ["N"]);
        }
    """)

    assert (found(report), report.calls.compared) == ([(Code.RESULT_VALUE, 5, None)], 74)


def test_a_listing_that_differs_is_not_blamed_for_an_unrelated_error(compare):
    report = compare("""
        var model = GRU(4, 5);
        model.modules().ToList();
        model.call(randn(6, 4));
    """)

    assert found(report) == [(Code.REGISTRATION, 3, None), (Code.ONLY_TORCHSHARP_THROWS, 4, None)]


def test_a_hook_that_comes_after_many_plain_calls_is_followed(compare):
    report = compare("""
        var (inner, x) = (Linear(2, 2), ones(2));
        var model = Sequential(inner);
        for (var i = 0; i < 6; i++)
        {
            if (i == 3) inner.register_forward_hook((_, _, output) => output * 2);
            model.call(x);
        }
    """)

    assert (report.findings, report.unchecked, report.calls.compared) == ((), (), 13)


def test_least_squares_has_one_answer_whatever_the_memory_held(compare, tmp_path):
    report = compare(
        """
        manual_seed(0); var (deficient, noise) = (eye(5), randn(3, 8, 4)); deficient[0] = zeros(5);
        var (ranks, stale) = (new HashSet<long>(), 0L);
        for (var i = 0; i < 50; i++)
        {
            ones(5, dtype: int32).Dispose();
            ranks.Add(linalg.lstsq(deficient, ones(5, 1)).Rank.item<long>());
            linalg.lstsq(noise, ones(3, 8, 2), 0.5);
            ones(1000, dtype: int32).Dispose();
            stale += empty(1000, dtype: int32).count_nonzero().item<long>();
        }
        Console.Write($"{string.Join(',', ranks)} {stale > 0}");
        """,
        trace=tmp_path / "trace",
    )

    assert (found(report), report.unchecked, report.output) == ([], (), "4 True")
    assert found(replay_trace(tmp_path / "trace")) == []


def test_a_seed_with_its_top_bit_set_is_the_same_seed(compare):
    report = compare('manual_seed(-5); Console.Write($"{initial_seed()} {Generator.Default.initial_seed()}");')

    assert (found(report), report.unchecked, report.output) == ([], (), "-5 -5")
