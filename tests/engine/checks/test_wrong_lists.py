"""A list of parameters that is not PyTorch's is judged by what the program then does to them."""

import pytest

from sharpcheck import Code, Verdict

MODELS = """
class Net : Module<Tensor, Tensor> {
    public Linear body = Linear(2, 2), middle = Linear(2, 2), head;
    public Net() : base("net") { RegisterComponents();
        head = Linear(2, 2); }
    public override Tensor forward(Tensor x) => head.call(middle.call(body.call(x)));
    public void Backward() => call(ones(3, 2)).square().mean().backward();
    public void Train(optim.Optimizer optimizer) {
        for (var i = 0; i < 3; i++) { optimizer.zero_grad(); Backward(); optimizer.step(); }
    }
}
class Tied : Module<Tensor, Tensor> {
    readonly Embedding words = Embedding(5, 3);
    readonly Linear middle = Linear(3, 3), head = Linear(3, 5, hasBias: false);
    public Tied() : base("tied") { head.weight = words.weight; RegisterComponents(); }
    public override Tensor forward(Tensor x) => head.call(middle.call(words.call(x)));
    public void Backward() { zero_grad(); call(arange(3)).square().mean().backward(); }
}
class Lion : OptimizerHelper {
    public Lion(IEnumerable<Parameter> held) => _parameter_groups = [new ParamGroup { Parameters = held.ToList() }];
    public override Tensor step(Func<Tensor> closure = null) => _step<ParamGroup>(group => {
        foreach (var p in group.Parameters) if (p.grad is not null) p.mul_(0.99).sub_(p.grad.sign() / 9);
    });
}
"""
HEAD = ["head.weight", "head.bias"]
WRONG = {
    "given directly": ("var o = optim.Adam(net.parameters()); net.Backward(); o.step();", Code.UPDATE, HEAD),
    "as a list": ("net.Train(optim.SGD(net.parameters().ToList(), 0.1));", Code.UPDATE, HEAD),
    "through children": ("net.Train(optim.Adam(net.children().SelectMany(c => c.parameters())));", Code.UPDATE, HEAD),
    "with autograd.grad": (
        """var held = net.parameters().Cast<Tensor>().ToList();
        var grads = autograd.grad([net.call(ones(2)).square().sum()], held);
        foreach (var (p, grad) in held.Zip(grads)) p.detach().sub_(grad * 0.1);""",
        Code.UPDATE,
        HEAD,
    ),
    "in an initialisation": (
        "foreach (var p in net.parameters()) if (p.dim() > 1) init.orthogonal_(p);",
        Code.STATE_VALUE,
        ["head.weight"],
    ),
    "in an initialisation by layer": (
        "foreach (var module in net.modules()) if (module is Linear layer) init.zeros_(layer.bias);",
        Code.STATE_VALUE,
        ["head.bias"],
    ),
    "in clipping": (
        """var o = optim.SGD(net.parameters().Concat(net.head.parameters()), 0.1); net.Backward();
        nn.utils.clip_grad_norm_(net.parameters().ToList(), 0.01); o.step();""",
        Code.GRAD_VALUE,
        ["head.weight.grad", "head.bias.grad"],
    ),
    "tied, by hand": (
        """var tied = new Tied(); tied.Backward();
        using (no_grad()) foreach (var p in tied.parameters()) p.sub_(p.grad * 0.1);""",
        Code.UPDATE,
        ["words.weight"],
    ),
    "idle, in the program's own optimizer": (
        """var o = new Lion(net.parameters().Concat(net.head.parameters())); net.Train(o);
        o.zero_grad(); net.middle.call(net.body.call(ones(2))).sum().backward(); o.step();""",
        Code.UPDATE,
        ["head.weight"],
    ),
}
RIGHT = """
    Net Made(Action<Net> use) { var made = new Net(); use(made); return made; }
    Made(n => n.Train(optim.SGD(n.parameters().Concat(n.head.parameters()), 0.1)));
    Made(n => n.Train(new Lion(n.parameters().Concat(n.head.parameters()))));
    Made(n => { n.parameters().Sum(p => p.numel()); n.Train(optim.SGD(n.body.parameters(), 0.1)); });
    Made(n => {
        foreach (var p in n.head.parameters()) p.requires_grad = false;
        n.Train(optim.SGD(n.parameters().Where(p => p.requires_grad), 0.1));
    });
    Made(n => {
        foreach (var p in n.parameters()) p.requires_grad = false;
        foreach (var p in n.head.parameters()) p.requires_grad = true;
        n.Train(optim.SGD(n.head.parameters(), 0.1));
    });
    var tied = new Tied();
    var once = optim.Adam(tied.named_parameters().Where(p => p.name != "head.weight").Select(p => p.parameter));
    for (var i = 0; i < 2; i++) { tied.Backward(); once.step(); }
"""


@pytest.mark.parametrize("name", WRONG)
def test_a_parameter_with_another_fate_is_one_error_that_names_it(compare, name):
    statements, code, subjects = WRONG[name]
    report = compare(f"var net = new Net();\n{statements}{MODELS}")

    assert [(error.code, [item.subject for item in error.items]) for error in report.errors] == [(code, subjects)]
    assert report.errors[0].cause_line is not None


def test_programs_that_make_up_for_the_list_agree(compare):
    report = compare(RIGHT + MODELS)

    assert report.verdict is Verdict.AGREES, str(report)


def test_a_program_that_picks_among_the_listed_parameters_is_unchecked(compare):
    picked = 'net.named_parameters().Where(p => !p.name.StartsWith("body")).Select(p => p.parameter)'
    report = compare(f"var net = new Net(); net.Train(optim.SGD({picked}, 0.1));{MODELS}")

    assert report.verdict is Verdict.UNCHECKED
    assert "head.weight, head.bias" in report.unchecked[0].reason


def test_a_replaced_head_on_a_frozen_body_never_trains(compare):
    report = compare("""
        var net = new Net();
        foreach (var p in net.body.parameters()) p.requires_grad = false;
        net.head = Linear(2, 3);
        var optimizer = optim.SGD(net.parameters().Where(p => p.requires_grad), 0.1);
        net.call(ones(2)).sum().backward();
        optimizer.step();
        class Net : Module<Tensor, Tensor> {
            public Linear body = Linear(2, 2), head = Linear(2, 2);
            public Net() : base("net") => RegisterComponents();
            public override Tensor forward(Tensor x) => head.call(body.call(x));
        }
    """)
    [error] = report.errors

    assert (error.code, error.line) == (Code.UPDATE, 7)
    assert (
        "The field head, assigned at line 4, is not registered: the module still holds an older module." in error.notes
    )


def test_a_child_that_its_parent_registers_gets_no_warning_and_one_that_it_does_not_gets_one(compare):
    report = compare("""
        new Whole(true).call(ones(2));
        new Whole(false).call(ones(2));
        class Part() : Module<Tensor, Tensor>("part") {
            readonly Linear fc = Linear(2, 2);
            public override Tensor forward(Tensor x) => fc.call(x);
        }
        class Whole : Module<Tensor, Tensor> {
            readonly ModuleList<Part> parts = new();
            public Whole(bool registers) : base("whole") {
                if (registers) { parts.append(new Part()); RegisterComponents(); }
                else parts.append(new Part());
            }
            public override Tensor forward(Tensor x) => parts[0].call(x);
        }
    """)

    assert sorted({finding.line for finding in report.findings}) == [3, 12], str(report)


@pytest.mark.parametrize(
    ("before", "update", "verdict"),
    [
        ("", "using (no_grad()) foreach (var p in net.parameters()) p.sub_(p.grad);", Verdict.DIFFERS),
        ("var o = optim.SGD(net.parameters().Append(Parameter(ones(1))), 0.1);", "o.step();", Verdict.DIFFERS),
        ("var held = net.parameters().ToList();", "held.ForEach(p => p.detach().sub_(p.grad));", Verdict.UNCHECKED),
    ],
    ids=["by hand", "in an optimizer", "kept"],
)
def test_a_model_that_registers_nothing_does_not_agree(compare, before, update, verdict):
    report = compare(f"""
        var net = new Net();
        {before}
        for (var i = 0; i < 2; i++) {{ net.call(ones(2)).sum().backward(); {update} }}
        class Net() : Module<Tensor, Tensor>("net") {{
            readonly Linear layer = Linear(2, 2);
            public override Tensor forward(Tensor x) => layer.call(x);
        }}
    """)

    assert report.verdict is verdict
    assert "layer.weight, layer.bias" in str(report)


def test_a_layer_that_is_left_out_below_a_registered_field_never_trains(compare):
    report = compare(f"""
        var whole = new Whole();
        var optimizer = optim.SGD(whole.parameters().ToList(), 0.1);
        whole.net.Backward();
        optimizer.step();
        class Whole : Module {{
            public readonly Net net = new();
            public Whole() : base("whole") => RegisterComponents();
        }}
        {MODELS}
    """)

    assert [(error.code, error.subject) for error in report.errors] == [(Code.UPDATE, "net.head.weight")]


def test_a_constructor_that_initialises_its_parts_before_it_registers_them_differs(compare):
    report = compare("""
        new Net();
        class Net : Module {
            readonly Linear fc = Linear(2, 2);
            public Net() : base("net") {
                foreach (var module in modules()) if (module is Linear layer) init.zeros_(layer.bias);
                foreach (var weight in parameters()) init.ones_(weight);
                RegisterComponents();
                foreach (var weight in parameters()) init.zeros_(weight);
            }
        }
    """)

    assert [(each.code, each.line) for each in report.findings] == [(Code.RESULT_VALUE, 6), (Code.RESULT_VALUE, 7)]
    assert all("until RegisterComponents()" in each.notes[0] for each in report.findings)
