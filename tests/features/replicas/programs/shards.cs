// Sharded tables. Each mistake has a comment on the line of its finding, and the rest are right.
manual_seed(0);

foreach (var count in new[] { 2, 3 })
{ // Autograd does the gathering. Then each loss is divided by N, or the shards' grads are, or their rate is.
    var table = new Table(count);
    var (plain, slow) = (table.Sgd(0.1), table.Sgd(0.1 / count));
    table.Backward(table.Gather, 1.0 / count);
    table.Step(plain, Sum);
    table.Backward(table.Gather);
    Array.ForEach(table.Shards, each => each.weight!.grad!.div_(count));
    table.Step(plain);
    table.Backward(table.Gather);
    table.Step(slow);
    table.ByHand((grads, d) => grads.narrow(-1, 2 * d, 2));
    table.Step(slow);
    table.Backward((ids, d) => new Gathering().Apply(table.Columns(ids), d));
    table.Step(slow);
    // A buffer that is filled piece by piece, and SGD by hand.
    table.Backward((ids, d) =>
    {
        var rows = zeros(2, 2 * count, device: Gpu(d));
        Enumerable.Range(0, count).ToList().ForEach(at => rows.narrow(1, 2 * at, 2).copy_(table.Shards[at].call(ids[d].to(Gpu(at)))));
        return rows;
    });
    Quietly(() => Array.ForEach(table.Shards, each => each.weight!.sub_(each.weight.grad! * (0.1 / count))));
    table.Step([]);
}
{ // Adam needs no factor. A table may have a rate of its own, and its grad may be clipped.
    var table = new Table(2);
    var adam = Adam(table.Shards);
    Train(2, () => { table.Backward(table.Gather); table.Step(adam); });
    table.Backward(table.Gather, 0.5);
    Array.ForEach(table.Shards, each => nn.utils.clip_grad_value_(each.parameters(), 0.01));
    table.Step(table.Sgd(0.7), Sum);
}
{ // No autograd at all on the shards, which are uneven, and whose rows are all alike.
    long[] widths = [3, 1];
    var shards = widths.Select((width, d) => Parameter(zeros(4, width, device: Gpu(d)))).ToList();
    var dense = Replicate(2, Small);
    Expect.Replicas(dense);
    Expect.Shards(shards);
    var ids = tensor(new long[] { 1, 3 });
    var rows = dense.Select((_, d) => cat(shards.Select(each => each.detach()[ids[d]].to(Gpu(d))).ToList()).requires_grad_()).ToList();
    rows.Zip(dense).Select(pair => pair.Second.call(pair.First).square().mean().cpu()).Aggregate((a, b) => a + b).backward();
    var slices = stack(rows.Select(each => each.grad!.cpu()).ToList()).split(widths, 1);
    Array.ForEach([0, 1], d => shards[d].grad = zeros(4, widths[d]).index_add_(0, ids, slices[d], 0.5).to(Gpu(d)));
    Average(dense);
    Sgd(dense).Append(optim.SGD(shards, 0.1)).ToList().ForEach(each => each.step());
}
{ // Split by row, with a declared rate and no dense layer.
    var shards = new[] { 0, 1 }.Select(d => Parameter(randn(3, 2).to(Gpu(d)))).ToList();
    Expect.Shards(shards, dim: 0, rate: 0.2);
    var optimizer = optim.SGD(shards, 0.1);
    Train(2, () =>
    {
        shards.ForEach(each => each.grad = null);
        foreach (var d in new[] { 0, 1 })
        {
            var ids = tensor(new long[] { d, 4 });
            Tensor Part(int at) => shards[at].index_select(0, (ids % 3).to(Gpu(at))).to(Gpu(d)) * ids.floor_divide(3).eq(at).unsqueeze(1).to(Gpu(d));
            (Part(0) + Part(1)).square().mean().backward();
        }
        optimizer.step();
    });
}

{
    var table = new Table(3);
    table.ByHand((grads, d) => grads.narrow(-1, 0, 2), (columns, grad) => columns.backward([grad]));
    table.Step([]);
    table.Sgd(0.1 / 3).ForEach(each => each.step()); // SC1026 ^2 "weight on cuda:1 and cuda:2 from the slice of the gradient that belongs to another shard"
}
{
    var table = new Table(2);
    table.Backward(table.Gather);
    Array.ForEach(Columns(table.Shards), copies => { var mean = Stacked(copies).mean([0]); Array.ForEach(copies, each => each.grad!.copy_(mean)); });
    table.Step([]);
    Adam(table.Shards).ForEach(each => each.step()); // SC1026 ^2 "on cuda:0 and cuda:1 from an average over the shards"
}
{
    var table = new Table(8);
    var optimizers = table.Shards.Select(each => optim.SGD(each.parameters(), 0.1)).ToList();
    table.Backward(table.Gather);
    table.Step([]);
    optimizers.ForEach(each => each.step()); // SC1026 ^3 "moves weight 8 times as far"
}
{
    var table = new Table(2);
    table.Backward(table.Gather);
    table.Step([]);
    Quietly(() => Array.ForEach(table.Shards, each => each.weight!.sub_(each.weight.grad! * 0.1))); // SC1026 "sub_() moves weight 2 times as far"
}
{
    var table = new Table(3);
    var optimizers = table.Shards.Select(each => optim.SGD(each.parameters(), 0.1 / 3)).ToList();
    table.Backward(table.Gather, 1.0 / 3);
    table.Step([], Sum);
    optimizers.ForEach(each => each.step()); // SC1026 ^3 "0.333 times as far"
}
{
    var table = new Table(2);
    table.Backward(table.Gather);
    table.Step([]);
    table.Sgd(0.05)[0].step(); // SC1026 "but not the one on cuda:1"
}
{
    var table = new Table(2);
    table.Backward((ids, d) => cat(table.Columns(ids).Reverse().Select(each => each[d].to(Gpu(d))).ToList(), -1)); // SC1026 "does not gather the rows of weight in the declared order"
    table.Step([]);
}
{
    var shard = Embedding(3, 2);
    Expect.Shards(new[] { 0, 1 }.Select(d => shard.to(Gpu(d))).ToList()); // SC1021 "shards 0 and 1 are one object"
}

/// <summary>Two columns and two samples for each GPU, and a replicated dense layer.</summary>
class Table
{
    readonly int count;
    readonly Linear[] dense;
    readonly List<optim.Optimizer> optimizers;

    public Table(int count)
    {
        this.count = count;
        Shards = [.. Enumerable.Range(0, count).Select(d => Embedding(5, 2).to(Gpu(d)))];
        dense = Replicate(count, () => Linear(2 * count, 3));
        optimizers = Loop.Sgd(dense);
        Expect.Shards(Shards);
        Expect.Replicas(dense);
    }

    public Embedding[] Shards { get; }

    public List<optim.Optimizer> Sgd(double rate) => [.. Shards.Select(each => optim.SGD(each.parameters(), rate))];

    public Tensor[] Columns(Tensor ids) => [.. Shards.Select(each => each.call(ids.to(Home(each))))];

    public Tensor Gather(Tensor ids, int d) => cat(Shards.Select(each => each.call(ids[d].to(Home(each))).to(Gpu(d))).ToList(), -1);

    public void Backward(Func<Tensor, int, Tensor> gather, double scale = 1)
    {
        var ids = Begin();
        Enumerable.Range(0, count).ToList().ForEach(d => (dense[d].call(gather(ids, d)).square().mean() * scale).backward());
    }

    public void ByHand(Func<Tensor, int, Tensor> slice, Action<Tensor, Tensor>? backward = null)
    {
        var columns = Columns(Begin());
        var whole = cat(columns.Select(each => each.to(Gpu(0))).ToList(), -1);
        var rows = dense.Select((_, d) => whole[d].to(Gpu(d)).detach().requires_grad_()).ToList();
        rows.Zip(dense).ToList().ForEach(pair => pair.Second.call(pair.First).square().mean().backward());
        var grads = stack(rows.Select(each => each.grad!.cpu()).ToList());
        backward ??= (part, grad) => (part * grad).sum().backward();
        Enumerable.Range(0, count).ToList().ForEach(d => backward(columns[d], slice(grads, d).to(Gpu(d))));
    }

    public void Step(List<optim.Optimizer> ofShards, Action<Module[]>? reduce = null)
    {
        (reduce ?? Average)(dense);
        optimizers.Concat(ofShards).ToList().ForEach(each => each.step());
    }

    Tensor Begin()
    {
        Shards.Concat<Module>(dense).ToList().ForEach(each => each.zero_grad());
        return randint(5, [count, 2]);
    }
}

class Gathering : autograd.SingleTensorFunction<Gathering>
{
    public override string Name => nameof(Gathering);

    public Tensor Apply(Tensor[] columns, int d) => apply([.. columns.Select(each => (object)each[d].to(Gpu(d)))]);

    public override Tensor forward(autograd.AutogradContext ctx, params object[] vars) => cat(vars.Cast<Tensor>().ToList(), -1);

    public override List<Tensor> backward(autograd.AutogradContext ctx, Tensor grad) => [.. grad.split(2, -1)];
}
