// Each declaration that cannot be checked has a comment on the line of its entry.
manual_seed(0);

Expect.Replicas(new List<Linear>()); // "nothing to check"
Expect.Replicas(new Linear[2]); // "null or has been disposed"
Expect.Replicas([ReLU(), ReLU()]); // "no registered parameters"
Expect.Shards([Linear(2, 2), Linear(2, 2)]); // "one parameter"
Expect.Shards([Embedding(2, 2), Embedding(3, 2)]); // "do not make one table"
Expect.Shards([Embedding(2, 2), Embedding(2, 2)], dim: 2); // "no dimension 2"
{
    var model = Small();
    var lazy = new[] { 0, 1 }.Select(at => Replicate(2, Small, model)[at]);
    Expect.Replicas(lazy); // "store it in a list first"
    Backward(lazy);
}
{
    var replicas = Replicate(2, Small);
    Expect.Replicas(replicas); // "no update was seen"
    Backward(replicas);
}
{
    var replicas = Replicate(2, Small);
    Expect.Replicas(replicas); // "weight has changed, and it could not be followed"
    var optimizers = Sgd(replicas);
    Train(1, () => { Backward(replicas); Average(replicas); optimizers.ForEach(each => each.step()); });
    Train(2, () =>
    {
        Backward(replicas);
        var copies = Columns(replicas)[0];
        var change = tensor(Stacked(copies).sum([0L]).cpu().data<float>().Select(each => each * 0.1f).ToArray()).view(3, 4);
        Quietly(() => Array.ForEach(copies, copy => copy.sub_(change.to(copy.device))));
    });
}
{
    var replicas = Replicate(2, Small);
    Expect.Replicas(replicas); // "is no longer finite"
    Backward(replicas, 1e30);
    Average(replicas);
    Sgd(replicas, 1e30).ForEach(each => each.step());
}
{
    var shards = new[] { 0, 1 }.Select(d => Parameter(randn(3, 2).to(Gpu(d)))).ToList();
    Expect.Shards(shards, dim: 0, rate: 0.1);
    var rows = stack(new[] { 1, 5 }.Select(id => shards[id / 3][id % 3].to(Gpu(0)))); // "no tensor was found to hold the ids"
    rows.square().mean().backward();
    optim.SGD(shards, 0.1).step();
}
{
    var shards = new[] { 0, 1 }.Select(d => Embedding(3, 2).to(Gpu(d))).ToList();
    Expect.Shards(shards);
    Array.ForEach([0, 1], d => cat(shards.Select(each => each.call(arange(d, d + 1, device: Home(each))).to(Gpu(d))).ToList(), 1).square().mean().backward());
    Sgd(shards).ForEach(each => each.step()); // "give the table's one-device rate"
}
{
    var shards = new[] { 0, 1 }.Select(d => Embedding(3, 2).to(Gpu(d))).ToList();
    Expect.Shards(shards); // "rows gathered from all the shards"
    shards.ForEach(each => each.call(arange(2, device: Home(each))).square().mean().backward());
    Sgd(shards).ForEach(each => each.step());
}
