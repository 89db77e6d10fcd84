"""Input may be taken on trust, and computation may not."""

import pytest

from sharpcheck import Code, Verdict


def essential(report):
    return [(each.call, each.line) for each in report.unchecked if each.essential]


def test_a_result_that_was_not_replayed_is_not_agreement(compare):
    report = compare("""
        var padded = F.pad(ones(2), 1);
        Console.Write(padded.sum().item<float>());
    """)

    assert (report.verdict, essential(report)) == (Verdict.UNCHECKED, [("pad()", 2)])


def test_a_tensor_from_an_override_is_followed_only_if_it_was_moved(compare):
    report = compare("""
        var net = new Net().to(CUDA);
        net.call(ones(2, device: CUDA));
        net.eval();
        net.call(ones(2, device: CUDA));
        class Net : Module<Tensor, Tensor> {
            Tensor mask, cache;
            public Net() : base("net") { RegisterComponents(); mask = ones(2); }
            public override Tensor forward(Tensor x) => cache is null ? x * mask
                : x + cache;
            public override void train(bool on = true) { base.train(on); cache = mask * 2; }
            protected override Module _to(DeviceType type, int index, bool nonBlocking) {
                mask = mask.to(new Device(type, index));
                return base._to(type, index, nonBlocking);
            }
        }
    """)

    assert (report.verdict, essential(report)) == (Verdict.UNCHECKED, [("operator Addition", 10)])


def test_a_call_that_throws_on_both_sides_and_leaves_other_values_is_not_agreement(compare):
    report = compare("""
        try { Linear(2, 2).load_state_dict(new() { ["weight"] = ones(2, 2) }); } catch (InvalidOperationException) { }
    """)

    assert (report.verdict, essential(report)) == (Verdict.UNCHECKED, [("load_state_dict()", 2)])


def test_input_and_output_are_listed_and_agree(compare, tmp_path):
    report = compare(
        """using System.IO.Compression;
        var (layer, x) = (Linear(2, 2), zeros(2));
        using (var packed = new GZipStream(File.Create(args[0] + "/m"), CompressionMode.Compress)) layer.save(packed);
        using (var packed = new GZipStream(File.OpenRead(args[0] + "/m"), CompressionMode.Decompress))
            layer = (Linear)Linear(2, 2).load(packed);
        try { layer.load(new MemoryStream()); } catch (EndOfStreamException) { }
        x.ReadBytesFromStream(new MemoryStream([0, 0, 128, 63, 0, 0, 0, 64]));
        torch.utils.tensorboard.SummaryWriter(args[0]).add_histogram("x", x, 1);
        var optimizer = optim.Adam(layer.parameters());
        ((Adam.State)optimizer.state_dict().State[0]).exp_avg.sum();
        var schedule = new WarmUp(optimizer);
        for (var i = 0; i < 2; i++) { schedule.step(); layer.call(x).sum().backward(); optimizer.step(); }
        class WarmUp(optim.Optimizer optimizer) : optim.lr_scheduler.LRScheduler(optimizer) {
            protected override IEnumerable<double> get_lr() => [0.01 * _step_count];
        }
        """,
        arguments=[str(tmp_path)],
    )

    assert report.verdict is Verdict.AGREES, str(report)
    assert {"load()", "ReadBytesFromStream()", "add_histogram()", "step()"} <= {each.call for each in report.unchecked}


def test_reading_a_tensor_does_not_excuse_what_later_reaches_it_through_a_view(compare):
    report = compare("""
        var rows = ones(1, 2);
        var batch = torch.utils.data.DataLoader(new Rows(rows), 1, disposeBatch: false).First()["x"];
        batch.data<float>().Sum();
        rows.add_(1);
        batch.sum();
        class Rows(Tensor rows) : torch.utils.data.Dataset {
            public override long Count => 1;
            public override Dictionary<string, Tensor> GetTensor(long index) => new() { ["x"] = rows.alias() };
        }
    """)

    assert [(each.code, each.line) for each in report.findings] == [(Code.SHARING, 3), (Code.STATE_VALUE, 6)]


def test_half_precision_hides_no_wrong_update_and_raises_no_alarm(compare):
    report = compare("""
        void Train(Func<IEnumerable<Parameter>, Action> make) {
            manual_seed(1);
            var model = Sequential(Linear(8, 16), Tanh(), Linear(16, 1)).to(bfloat16);
            var (step, x) = (make(model.parameters()), randn(8, 8).to(bfloat16));
            for (var i = 0; i < 40; i++) { model.zero_grad(); model.call(x).square().mean().backward(); step(); }
        }
        Train(held => { var o = optim.AdamW(held, 0.01, weight_decay: 0.1); return () => o.step(); });
        Train(held => { var o = optim.RMSProp(held, 0.01, momentum: 0.9, centered: true); return () => o.step(); });
        Train(held => { var o = optim.RAdam(held, 0.001); return () => o.step(); });
    """)

    assert [(each.code, each.line) for each in report.errors] == [(Code.UPDATE, 10)]


def test_a_constant_is_no_draw_however_few_its_elements(compare):
    report = compare("""
        Embedding(50, 32, dtype: bfloat16);
        init.trunc_normal_(zeros(3), std: 0.02, generator: new Generator(1));
        var net = new Net();
        net.eval();
        net.call(ones(4) * 3);
        class Net() : Module<Tensor, Tensor>("net") {
            readonly Dropout dropout = Dropout(0.5);
            public override Tensor forward(Tensor x) => dropout.call(x);
        }
    """)

    assert [(each.code, each.line) for each in report.errors] == [(Code.STATE_VALUE, 3), (Code.RESULT_VALUE, 9)]
    assert report.findings[0].code is Code.RANDOM_STREAM


def test_a_new_tensor_that_is_no_leaf_differs_each_time(compare):
    report = compare("""
        foreach (var dtype in new[] { float32, float32, float32, float64, float64 })
            tensor(new[] { 1f, 2f }, dtype, requires_grad: true);
    """)

    assert [(each.code, each.torchsharp, each.occurrences) for each in report.findings] == [
        (Code.AUTOGRAD, "is_leaf=False", 2)
    ]


def test_a_state_dicts_entry_that_passes_through_a_helper_does_not_agree(compare):
    report = compare("""
        var model = Linear(3, 1);
        Tensor Entry() => model.state_dict()["weight"];
        var harmless = Entry().detach().clone();
        (model.weight.clone() * harmless).sum().backward();
        var anchor = Entry().clone();
        (model.weight * anchor).sum().backward();
        var doubled = Entry() * 2;
        (model.weight * doubled).sum().backward();
    """)

    assert [(each.code, each.line, each.cause_line) for each in report.errors] == [
        (Code.GRAD_VALUE, 7, 6),
        (Code.GRAD_VALUE, 9, 8),
    ]


def test_an_entry_is_known_wherever_it_is_kept_if_nothing_else_has_given_the_parameter(compare):
    report = compare("""
        var model = Linear(3, 1);
        var kept = new Queue<Tensor>(model.state_dict().Values);
        var output = model.call(ones(3));
        var doubled = kept.Dequeue() * 2;
        (output + doubled).sum().backward();
    """)

    assert [(each.code, each.line, each.cause_line) for each in report.errors] == [(Code.GRAD_VALUE, 6, 5)]


@pytest.mark.parametrize(
    "read", ['anchor["scale"]', 'anchor.TryGetValue("scale", out var found) ? found : null', 'Entry(anchor, "scale")']
)
def test_an_entry_that_is_read_by_name_is_known_after_its_state_dict_has_been_loaded(compare, read):
    report = compare(f"""
        Scaler global = new(), local = new();
        var optimizer = optim.SGD(global.parameters(), 0.1);
        var anchor = global.state_dict();
        local.load_state_dict(anchor);
        var loss = local.call(ones(3)).sum() + global.call(ones(3)).sum();
        var pull = ({read}) * 2;
        (loss + pull.sum()).backward();
        static Tensor Entry(IDictionary<string, Tensor> from, string name) => from[name];
        class Scaler : Module<Tensor, Tensor>
        {{
            Parameter scale = new(ones(3));
            public Scaler() : base("scaler") => RegisterComponents();
            public override Tensor forward(Tensor x) => x * scale;
        }}
    """)

    assert [(each.code, each.line, each.cause_line) for each in report.errors] == [(Code.GRAD_VALUE, 8, 7)]


def test_a_use_that_may_be_of_an_entry_is_unchecked_until_the_state_dict_is_done_with(compare):
    report = compare("""
        var model = Linear(3, 1);
        var weight = model.weight;
        var best = model.state_dict().ToDictionary(each => each.Key, each => each.Value.detach().clone());
        Linear(3, 1).load_state_dict(model.state_dict());
        (model.call(ones(3)) + weight.pow(2).sum()).backward();
        var live = model.state_dict();
        (model.call(ones(3)) + model.weight.pow(2).sum()).backward();
        (model.call(ones(3)) + (model.weight - live.First().Value / 2).sum()).backward();
    """)

    assert not report.errors
    assert essential(report) == [("backward()", 9)]


def test_a_field_that_is_used_after_a_state_dict_was_printed_is_no_entry(compare):
    report = compare("""
        var net = new Net();
        foreach (var (name, entry) in net.state_dict()) Console.Write($"{name} {entry.numel()}");
        net.forward(ones(2)).sum().backward();
        class Net : Module<Tensor, Tensor> {
            readonly Parameter scale = Parameter(ones(2));
            public Net() : base("net") => RegisterComponents();
            public override Tensor forward(Tensor x) => x * scale;
        }
    """)

    assert (report.verdict, report.unchecked) == (Verdict.AGREES, ())


def test_a_write_to_a_result_that_is_its_own_input_does_not_agree(compare):
    report = compare("""
        var x = ones(3);
        var y = cat([x]);
        Console.WriteLine(y.sum().item<float>());
        y.add_(1);
        y[0] = tensor(5f);
        y.narrow(0, 1, 1).zero_();
        Console.WriteLine(x.sum().item<float>());
    """)

    assert report.verdict is Verdict.UNCHECKED
    assert [line for _, line in essential(report)] == [5, 6, 7]
