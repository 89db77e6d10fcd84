// Updates near the rounding of the weights. Each mistake has a comment on the line of its finding, and the rest are right.
// Arguments: the dtype, the learning rate, the number of steps and the seed.
var (dtype, rate, steps) = (Enum.Parse<ScalarType>(args[0]), double.Parse(args[1]), int.Parse(args[2]));
manual_seed(int.Parse(args[3]));

Module<Tensor, Tensor> Model() => Sequential(Linear(4, 16), LayerNorm(16), Linear(16, 2));
Module<Tensor, Tensor>[] Declared(Module<Tensor, Tensor>? master = null)
{
    var replicas = Replicate(3, Model, master);
    Expect.Replicas(replicas.Select(each => each.to(dtype)).ToList());
    return replicas;
}
List<optim.Optimizer> Slow(IEnumerable<Module> modules, double times = 1) => [.. modules.Select(each => optim.SGD(each.parameters(), rate * times))];
void Grads(Module<Tensor, Tensor>[] replicas) => Array.ForEach(replicas, each =>
{
    each.zero_grad();
    (each.call(randn(5, 4).to(dtype).to(Home(each))) - 1).square().mean().backward();
});
void InOwnOrder(Module[] replicas, Func<Parameter, Tensor> part) => Quietly(() => Array.ForEach(Columns(replicas), copies =>
{
    var parts = stack(copies.Select(copy => part(copy).to(Gpu(0))).ToList());
    Array.ForEach([0, 1, 2], at => part(copies[at]).copy_((parts[at] + parts[(at + 1) % 3] + parts[(at + 2) % 3]) / 3));
}));
void ByHand(Module replica, double times = 1) => Quietly(() => replica.parameters().ToList().ForEach(p => p.sub_(p.grad! * (rate * times))));
void HandOut(Module from, Module[] replicas) =>
    Quietly(() => Array.ForEach(replicas, each => each.parameters().Zip(from.parameters()).ToList().ForEach(pair => pair.First.copy_(pair.Second))));
void MasterGrads(Module master, Module[] replicas) =>
    master.parameters().Zip(Columns(replicas)).ToList().ForEach(pair => pair.First.grad = Stacked(pair.Second).@float().mean([0]).cpu());

{ // Each adds the grads in its own order, under Adam and then by hand.
    var replicas = Declared();
    var optimizers = replicas.Select(each => optim.Adam(each.parameters(), rate, eps: 1e-4)).ToList();
    Train(steps, () => { Grads(replicas); InOwnOrder(replicas, p => p.grad!); optimizers.ForEach(each => each.step()); });
    Train(steps, () => { Grads(replicas); InOwnOrder(replicas, p => p.grad!); Array.ForEach(replicas, each => ByHand(each)); });
}
{ // Clipping happens to scale the grads by nearly 1/N.
    var replicas = Declared();
    Grads(replicas);
    Average(replicas);
    var norm = Math.Sqrt(replicas[0].parameters().Sum(p => p.grad!.square().sum().ToDouble()));
    Array.ForEach(replicas, each => nn.utils.clip_grad_norm_(each.parameters(), norm / 3));
    Slow(replicas).ForEach(each => each.step());
}
{ // Local steps, and the mean of the weights.
    var replicas = Declared();
    var optimizers = Slow(replicas);
    Train(steps, () => { Grads(replicas); optimizers.ForEach(each => each.step()); InOwnOrder(replicas, p => p); });
}
{ // A master in single precision, whose steps the replicas may be too coarse to show.
    var master = Model();
    var (replicas, optimizer) = (Declared(master), Slow([master])[0]);
    Train(steps, () => { Grads(replicas); MasterGrads(master, replicas); optimizer.step(); HandOut(master, replicas); });
}
{ // Each grad is subtracted in turn.
    var replicas = Declared();
    Train(steps, () =>
    {
        Grads(replicas);
        Quietly(() => Array.ForEach(Columns(replicas), copies => Array.ForEach(copies, p => Array.ForEach(copies, each => p.sub_(each.grad!.to(p.device) * (10 * rate / 3))))));
    });
}
{
    var replicas = Declared();
    var optimizers = Slow(replicas);
    Train(2, () => { Grads(replicas); Average(replicas); optimizers[1..].ForEach(each => each.step()); }); // SC1024 "but not on cuda:0"
}
{
    var replicas = Declared();
    var optimizers = Slow(replicas);
    Train(1, () => { Grads(replicas); InOwnOrder(replicas, p => p.grad!); optimizers.ForEach(each => each.step()); });
    Train(1, () => { Grads(replicas); InOwnOrder(replicas, p => p.grad!); optimizers[..2].ForEach(each => each.step()); }); // SC1024 "but not on cuda:2"
}
{
    var replicas = Declared();
    var optimizers = Slow(replicas[..2]).Concat(Slow(replicas[2..], 1.5)).ToList();
    Train(2, () => { Grads(replicas); InOwnOrder(replicas, p => p.grad!); optimizers.ForEach(each => each.step()); }); // SC1024 "On cuda:2, lr is"
}
{
    var replicas = Declared();
    Train(2, () =>
    {
        Grads(replicas);
        Average(replicas);
        Quietly(() => Array.ForEach([0, 1, 2], at => replicas[at].parameters().ToList().ForEach(p => p.sub_(p.grad! * (rate * (1 + 0.2 * at)))))); // SC1024 "after sub_()"
    });
}
{
    var master = Model();
    var (replicas, optimizer) = (Declared(master), Slow([master])[0]);
    Train(2, () => { Grads(replicas); MasterGrads(master, replicas); optimizer.step(); }); // SC1024 "on a master copy on cpu, but not on"
}
{
    var replicas = Declared();
    var optimizers = Slow(replicas);
    Train(2, () => { Grads(replicas); optimizers.ForEach(each => each.step()); HandOut(replicas[0], replicas[1..]); }); // SC1025 "its own gradient alone"
}
{
    var replicas = Declared();
    Grads(replicas);
    Quietly(() => Array.ForEach(Columns(replicas), copies => Array.ForEach(copies, p => p.sub_(copies[0].grad!.to(p.device) * rate)))); // SC1025 "alone"
}

Embedding[] Table()
{
    var shards = new[] { 0, 1 }.Select(d => Embedding(8, 16).to(dtype).to(Gpu(d))).ToArray();
    Expect.Shards(shards, rate: 30 * rate);
    return shards;
}
void TableGrads(Embedding[] shards)
{
    Array.ForEach(shards, each => each.zero_grad());
    var (ids, targets) = (randint(8, [2, 6]), randn(2, 6, 32).to(dtype));
    Array.ForEach([0, 1], d => (cat(shards.Select(each => each.call(ids[d].to(Home(each))).to(Gpu(d))).ToList(), 1) - targets[d].to(Gpu(d))).square().mean().backward());
}
{ // The rate makes up for the two devices.
    var shards = Table();
    var optimizers = Slow(shards, 15);
    Train(steps, () => { TableGrads(shards); optimizers.ForEach(each => each.step()); });
}
{ // The same by hand.
    var shards = Table();
    Train(steps, () => { TableGrads(shards); Array.ForEach(shards, each => ByHand(each, 15)); });
}
{
    var shards = Table();
    TableGrads(shards);
    Quietly(() => Array.ForEach(shards, each => each.weight!.sub_(each.weight.grad! * (60 * rate)))); // SC1026 "times as far"
}
{
    var shards = Table();
    TableGrads(shards);
    shards[0].weight!.grad!.add_(shards[1].weight!.grad!.to(Gpu(0)), 0.25);
    shards.Select(each => optim.Adam(each.parameters(), 30 * rate, eps: 1e-4)).ToList().ForEach(each => each.step()); // SC1026 "not its slice"
}
