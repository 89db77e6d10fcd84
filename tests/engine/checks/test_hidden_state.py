"""State that is wrong from the start, and shows only later, is reported at the line that made it."""

import sharpcheck
from sharpcheck import Code, Verdict
from support.builds import broken

SAME = """
    class Same : autograd.SingleTensorFunction<Same>
    {
        public override string Name => "same";
        public override List<Tensor> backward(autograd.AutogradContext ctx, Tensor grad) => [grad];
        public override Tensor forward(autograd.AutogradContext ctx, params object[] vars)
        {
            ctx.save_for_backward([(Tensor)vars[0]]);
            return (Tensor)vars[0] * 1;
        }
    }
"""


def found(report):
    return [(finding.code, finding.line, finding.cause_line) for finding in report.findings]


def test_a_registered_list_that_has_not_registered_its_contents(compare):
    # The reflection leaves the state that a build of TorchSharp would, if it forgot to register them.
    report = compare("""
        var hidden = System.Reflection.BindingFlags.NonPublic | System.Reflection.BindingFlags.Instance;
        var (parent, list) = (new Net(), ModuleList(Linear(2, 2)));
        dynamic children = typeof(Module).GetField("_internal_submodules", hidden).GetValue(parent);
        children.Add("layers", list);
        parent.train();
        class Net() : Module("net");
    """)

    assert found(report) == [(Code.REGISTRATION, 6, None)]
    assert report.findings[0].subject == "layers.0"


def test_each_fault_in_hidden_state_is_found_at_the_call_that_left_it(compare, tmp_path):
    build = broken(
        tmp_path,
        "torch .cctor turns 15 5",
        "torch/nn Sequential drops Add",
        "torch/nn/HookableModule`2/HookRemover remove drops remove",
        "torch/nn/Module RegisterComponents drops register_parameter",
        "torch/nn/Module _toEpilog drops ConditionallyRegisterBuffer",
        "torch/autograd/Node`1 save_variables_to_ctx drops save_variables",
        "torch/optim/lr_scheduler/LRScheduler step drops set_Item",
        "Modules.NormBase .ctor drops set_momentum",
        "Modules.Adam/State Initialize turns 0 1",
        "Modules.SGD/State SaveStateDict drops SaveConditionalStateTensor",
        "torch/utils/data DataLoader swaps .ctor",
        "TensorExtensionMethods Load drops Dispose",
    )
    report = compare(
        """
        var layer = Linear(2, 2);
        Sequential(ReLU());
        ReLU().register_forward_hook(_ => { }).remove();
        var net = new Net();
        net.cuda();
        Same.apply(layer.weight);
        BatchNorm1d(2).call(randn(3, 2));
        var adam = optim.Adam(layer.parameters());
        layer.call(ones(2)).sum().backward();
        adam.step();
        var schedule = optim.lr_scheduler.ExponentialLR(adam, 0.5);
        schedule.step();
        schedule.get_last_lr();
        optim.SGD(layer.parameters(), 0.1).save_state_dict(args[0]);
        torch.utils.data.DataLoader(torch.utils.data.TensorDataset(ones(2)), 2, disposeBatch: false);
        layer.save(args[0]).load(args[0]);

        class Net : Module
        {
            Parameter gain = Parameter(ones(1));
            public Net() : base("net") { register_buffer("mean", zeros(1));
                RegisterComponents(); }
        }
        """
        + SAME,
        torchsharp=build,
        arguments=[str(tmp_path / "saved")],
        trace=tmp_path / "run.trace",
    )

    told = [(each.line, each.code, each.subject) for each in report.findings]
    assert told == [
        (2, Code.STATE_VALUE, "torch.bfloat16"),
        (3, Code.REGISTRATION, "0"),
        (4, Code.STATE_VALUE, "the hook"),
        (23, Code.REGISTRATION, "gain"),
        (6, Code.STATE_DEVICE, "gain"),
        (7, Code.STATE_VALUE, "the number of saved tensors"),
        (8, Code.LAYER_SETTING, "momentum"),
        (8, Code.STATE_VALUE, "running_mean"),
        (9, Code.OPTIMIZER_STATE, "step"),
        (11, Code.UPDATE, "weight"),
        (13, Code.OPTIMIZER_STATE, "last_lr"),
        (14, Code.RESULT_VALUE, "result[0]"),
        (15, Code.STATE_VALUE, "the file"),
        (16, Code.STATE_VALUE, "the loader's disposeBatch"),
        (17, Code.AUTOGRAD, "the thread"),
    ], str(report)
    assert "Also, cuda() leaves mean disposed, and in PyTorch it can still be used." in report.findings[4].notes
    assert sharpcheck.replay_trace(tmp_path / "run.trace").findings == report.findings


def test_faults_that_end_the_program_are_told_at_their_calls(compare, tmp_path):
    build = broken(
        tmp_path,
        "Modules.Dropout .ctor drops set_p",
        "torch/nn/Module/<named_parameters>d__40 GetEnumerator turns 0 1",
        "torch/autograd/Node`1 ApplyFunc turns 0 1",
    )
    report = compare("var layer = Dropout(0.5);\nEnvironment.FailFast(null);", torchsharp=build)
    assert (report.verdict, found(report)) == (Verdict.FAILED, [(Code.LAYER_SETTING, 1, None)])

    for line in ("ReLU().parameters();", "ReLU().Dispose();", f"Same.apply(x).backward(); {SAME}"):
        report = compare(f"var x = ones(1, requires_grad: true);\n{line}", torchsharp=build)
        assert found(report) == [(Code.ONLY_TORCHSHARP_THROWS, 2, None)], str(report)


def test_a_build_whose_static_constructor_throws_differs_at_the_first_call(compare, tmp_path):
    report = compare("manual_seed(1);", torchsharp=broken(tmp_path, "torch InitializeDeviceType turns 13 14"))

    assert (report.verdict, found(report)) == (Verdict.DIFFERS, [(Code.ONLY_TORCHSHARP_THROWS, 1, None)])


def test_every_optimizers_file_is_read_back(compare, tmp_path):
    report = compare(
        """
        var layer = Linear(2, 2);
        var all = layer.parameters().ToList();
        foreach (var each in new OptimizerHelper[]
        {
            optim.SGD(all, 0.1), optim.SGD(all, 0.1, momentum: 0.9), optim.ASGD(all, 0.01), optim.Adam(all),
            optim.AdamW(all, weight_decay: 0.01, amsgrad: true), optim.Adamax(all), optim.NAdam(all),
            optim.RAdam(all, 0.001), optim.Adagrad(all), optim.Adadelta(all), optim.Rprop(all),
            optim.RMSProp(all, momentum: 0.5, centered: true),
        })
        {
            each.save_state_dict(args[0]);
            layer.call(randn(2)).sum().backward();
            each.step();
            each.save_state_dict(args[0]);
        }
        """,
        arguments=[str(tmp_path / "saved")],
    )

    assert [each for each in report.findings if each.call.endswith("save_state_dict")] == []
    assert (report.unchecked, report.problems) == ((), ())


def test_a_call_that_disposes_its_argument_is_told(compare, tmp_path):
    build = broken(tmp_path, "Modules.Flatten forward drops flatten")
    report = compare("Sequential(Flatten(), ReLU()).call(ones(2, 2));", torchsharp=build)

    assert [each.message for each in report.findings] == [
        "call() leaves input disposed, and in PyTorch it can still be used"
    ]


def test_what_a_container_or_a_custom_function_leaves_out_is_told_there(compare, tmp_path):
    build = broken(
        tmp_path,
        "Modules.ModuleList`1 .ctor drops AddRange",
        "torch/autograd/Function`1 apply_internal drops SetNextEdges",
    )
    report = compare(f"ModuleList(ReLU());\nSame.apply(ones(1, requires_grad: true)); {SAME}", torchsharp=build)

    assert found(report) == [(Code.REGISTRATION, 1, None), (Code.STATE_VALUE, 2, None)]


def test_what_will_be_disposed_too_soon_is_told_where_that_is_decided(compare, tmp_path):
    build = broken(tmp_path, "torch/Tensor alias drops THSTensor_alias", "DisposeScope MoveToOuter drops MoveToOther")
    report = compare(
        """
        GC.SuppressFinalize(ones(1).alias());
        using var scope = NewDisposeScope();
        ones(1).MoveToOuterDisposeScope();
        """,
        torchsharp=build,
    )

    assert [(each.line, each.code) for each in report.findings] == [(2, Code.SHARING), (4, Code.DISPOSED)]


def test_what_the_program_disposes_or_switches_off_itself_is_no_finding(compare):
    report = compare("""
        ones(2).to(float64, disposeAfter: true);
        ParameterList(Parameter(ones(2))).RemoveAt(0);
        Sequential(new Spender(), ReLU()).call(ones(2));
        class Spender() : Module<Tensor, Tensor>("spender")
        {
            public override Tensor forward(Tensor x) { using (x) { set_grad_enabled(false); return x + 1; } }
        }
    """)

    assert found(report) == []
