// Each mistake has a comment on the line of its finding: the code, how many lines up its cause is, and its words.
manual_seed(0);

{
    var replicas = Replicate(3, Mlp);
    Quietly(() => replicas[0].parameters().Last().normal_()); // SC1020 "2.bias on cuda:0 differs from the one on cuda:1"
    Expect.Replicas(replicas);
    Backward(replicas);
}
{
    var gru = GRU(2, 2);
    Expect.Replicas([GRU(2, 2).to(Gpu(0)), gru.to(Gpu(1))]); // SC1020 ^1 "weight_ih_l0 on cuda:1"
    Expect.Replicas([new Recurrent().to(Gpu(0)), Small().to(Gpu(1))]); // SC1020 "the replica on cuda:1 is not built like the one on cuda:0"
}
{
    var replicas = Replicate(2, () => Linear(4, 3));
    Array.ForEach(replicas, each => each.register_buffer("code", randn(3).to(Home(each))));
    Expect.Replicas(replicas); // SC1020 "code on cuda:1"
    Backward(replicas);
}
{
    var (master, replicas) = (Small().to(Gpu(0)), Replicate(2, Small));
    Expect.Replicas(replicas); // SC1020 "the master copy on cuda:0"
    Backward(replicas);
    master.parameters().Zip(Columns(replicas)).ToList().ForEach(pair => pair.First.grad = Stacked(pair.Second).mean([0]));
    Sgd([master])[0].step();
}
{
    var layer = Linear(4, 3);
    var replicas = new[] { 0, 1 }.Select(at => Sequential(layer, Tanh()).to(Gpu(at))).ToList(); // SC1021 "replicas 0 and 1 share the memory of 0.weight, on cuda:1"
    Expect.Replicas(replicas);
}
{
    var replicas = new[] { Linear(4, 3, hasBias: false), Linear(4, 3, hasBias: false) };
    replicas[1].weight = Parameter(replicas[0].weight.detach()); // SC1021 "share the memory of weight, on cpu"
    Expect.Replicas(replicas);
    Backward(replicas);
}
{
    var replicas = Replicate(3, Small);
    replicas[2].to(Gpu(1)); // SC1022 "replicas 1 and 2 have weight on the same device, cuda:1"
    Expect.Replicas(replicas);
    var optimizers = Sgd(replicas);
    Train(2, () => { Backward(replicas); Average(replicas); optimizers.ForEach(each => each.step()); });
}
{
    var replicas = Replicate(2, () => new Cached());
    Expect.Replicas(replicas);
    replicas[1].Apply = x => x.matmul(replicas[0].Weight.to(x.device)); // SC1023 "on cuda:1 computes from the weights of the replica on cuda:0, so the replica's Weight gets no gradient"
    Backward(replicas);
}
{
    var replicas = Replicate(2, () => new Cached());
    var copy = replicas[1].Weight.clone();
    Expect.Replicas(replicas);
    replicas[1].Apply = x => x.matmul(copy); // SC1023 ^2 "an earlier copy of its weights, so the replica's Weight gets a gradient that is not its own"
    var optimizers = Sgd(replicas);
    Train(2, () => { Backward(replicas); Average(replicas); optimizers.ForEach(each => each.step()); });
}
{
    var replicas = Replicate(2, () => new Cached());
    var alias = replicas[0].Weight.detach();
    replicas[0].Apply = x => x.matmul(alias); // SC1023 ^1 "on cuda:0 computes from a detached copy"
    Expect.Replicas(replicas);
    replicas[0].forward(randn(2, 4).to(Gpu(0))).sum().backward();
}
{
    var original = new Cached();
    var replicas = Replicate(3, () => new Cached(), original);
    Array.ForEach(replicas, each => each.Apply = x => x.matmul(original.Weight.to(x.device))); // SC1023 "another model's weights, from cpu"
    Expect.Replicas(replicas);
    Backward(replicas);
}
{
    var first = randn(4, 3);
    var replicas = Replicate(2, () => new Cached(), new Cached());
    Quietly(() => Array.ForEach(replicas, each => each.Weight.copy_(first)));
    replicas[1].Apply = x => x.matmul(first.to(x.device)); // SC1023 "on cuda:1 computes from a detached copy of its weights"
    Expect.Replicas(replicas);
    Backward(replicas);
}
{
    var replicas = Replicate(8, Small);
    Expect.Replicas(replicas);
    Array.ForEach(replicas, each => Loss(each).backward());
    Adam(replicas).ForEach(each => each.step()); // SC1025 ^1 "weight on cuda:0, cuda:1, cuda:2, cuda:3, cuda:4, cuda:5, cuda:6 and cuda:7 from its own gradient alone"
}
{
    var replicas = Replicate(2, () => new Recurrent());
    Expect.Replicas(replicas);
    var optimizers = Sgd(replicas);
    Train(2, () => replicas.Zip(optimizers).ToList().ForEach(pair => { Loss(pair.First).backward(); pair.Second.step(); })); // SC1025 "gru.weight_ih_l0 on cuda:0 and cuda:1 from its own gradient alone"
}
{
    var replicas = Replicate(2, Mlp);
    Expect.Replicas(replicas);
    Backward(replicas);
    Reduce(replicas, grads => grads.sum([0L]));
    Adam(replicas).ForEach(each => each.step()); // SC1025 ^1 "0.weight on cuda:0 and cuda:1 from the sum of the 2 replicas' gradients"
}
{
    var replicas = Replicate(2, Small);
    Expect.Replicas(replicas);
    Backward(replicas, 0.5);
    Array.ForEach(replicas, each => (Loss(each) / 2).backward());
    Reduce(replicas, grads => grads.sum([0L]));
    Sgd(replicas).ForEach(each => each.step()); // SC1025 ^1 "from the sum of the 2 replicas' gradients"
}
{
    var replicas = Replicate(3, Small);
    Expect.Replicas(replicas);
    Array.ForEach(replicas, each => (Loss(each, 3, Reduction.Sum) / 3).backward());
    Reduce(replicas, grads => grads.sum([0L]));
    Array.ForEach(replicas, each => nn.utils.clip_grad_norm_(each.parameters(), 100));
    Sgd(replicas).ForEach(each => each.step()); // SC1025 ^2 "from the sum of the 3 replicas' gradients"
}
{
    var replicas = Replicate(3, Small);
    Expect.Replicas(replicas, summed: true);
    Backward(replicas);
    Reduce(replicas, grads => grads.sum([0L]) / 3);
    Sgd(replicas).ForEach(each => each.step()); // SC1025 ^1 "0.3333 times the one-device gradient"
}
{
    var replicas = Replicate(3, Small);
    Expect.Replicas(replicas);
    Backward(replicas, 1.0 / 3);
    Reduce(replicas, grads => grads.mean([0]));
    Sgd(replicas).ForEach(each => each.step()); // SC1025 ^1 "0.3333 times the one-device gradient"
}
{
    var replicas = Replicate(3, Small);
    Expect.Replicas(replicas);
    Backward(replicas);
    Reduce(replicas, grads => (grads[0] + grads[1]) / 2);
    Sgd(replicas).ForEach(each => each.step()); // SC1025 ^1 "a gradient that leaves out cuda:2"
}
{
    var replicas = Replicate(3, Small);
    Expect.Replicas(replicas);
    Backward(replicas);
    Reduce(replicas, grads => ((grads[0] + grads[1]) / 2 + grads[2]) / 2);
    Sgd(replicas).ForEach(each => each.step()); // SC1025 ^1 "an uneven mix"
}
{
    var replicas = Replicate(2, Small);
    Expect.Replicas(replicas);
    Backward(replicas);
    Array.ForEach(replicas, each => nn.utils.clip_grad_norm_(each.parameters(), 0.01));
    Reduce(replicas, grads => grads.mean([0]));
    Sgd(replicas).ForEach(each => each.step()); // SC1025 ^2 "clipped before"
}
{
    var replicas = Replicate(2, Mlp);
    Expect.Replicas(replicas);
    Array.ForEach(replicas, each => Loss(each).backward());
    Array.ForEach(Columns(replicas)[..2], copies => { var mean = (copies[0].grad! + copies[1].grad!.to(Gpu(0))) / 2; Array.ForEach(copies, each => each.grad!.copy_(mean)); });
    Sgd(replicas).ForEach(each => each.step()); // SC1025 ^1 "2.weight on cuda:0 and cuda:1 from its own gradient alone"
}
{
    var replicas = Replicate(2, Small);
    Expect.Replicas(replicas);
    var optimizers = Sgd(replicas);
    Train(2, () =>
    {
        replicas[0].zero_grad();
        Array.ForEach(replicas, each => Loss(each).backward());
        Reduce(replicas, grads => grads.mean([0]));
        optimizers.ForEach(each => each.step()); // SC1025 ^3 "not cleared on cuda:1"
    });
}
{
    var replicas = Replicate(2, Small);
    Expect.Replicas(replicas);
    Backward(replicas);
    Quietly(() => replicas.SelectMany(each => each.parameters()).ToList().ForEach(p => p.sub_(p.grad! * 0.1))); // SC1025 "sub_() updates weight on cuda:0 and cuda:1 from its own gradient alone"
}
{
    var replicas = Replicate(3, Small);
    Expect.Replicas(replicas);
    Backward(replicas);
    Reduce(replicas, grads => grads.sum([0L]));
    Quietly(() => replicas.SelectMany(each => each.parameters()).ToList().ForEach(p => p.sub_(p.grad! * (0.1 / 3)))); // SC1025 ^1 "from the sum of the replicas' gradients"
}
{
    var replicas = Replicate(3, Small);
    Expect.Replicas(replicas);
    var optimizers = Adam(replicas);
    Train(2, () => { Backward(replicas); Average(replicas); optimizers[..2].ForEach(each => each.step()); }); // SC1024 "step() updates weight on cuda:0 and cuda:1, but not on cuda:2"
}
{
    var replicas = Replicate(2, Small);
    Expect.Replicas(replicas);
    var optimizers = Sgd(replicas);
    Train(1, () => { Backward(replicas); Average(replicas); optimizers.ForEach(each => each.step()); });
    Train(1, () => { Backward(replicas); Average(replicas); optimizers[1].step(); }); // SC1024 "on cuda:1, but not on cuda:0"
}
{
    var master = Small().to(Gpu(2));
    var replicas = Replicate(2, Small, master);
    Expect.Replicas(replicas);
    var optimizer = Sgd([master])[0];
    Train(2, () =>
    {
        Backward(replicas);
        master.parameters().Zip(Columns(replicas)).ToList().ForEach(pair => pair.First.grad = Stacked(pair.Second).mean([0]).to(Gpu(2)));
        optimizer.step(); // SC1024 "on a master copy on cuda:2, but not on cuda:0"
    });
}
{
    var replicas = Replicate(2, Small);
    Expect.Replicas(replicas);
    var optimizers = replicas.Select((each, at) => optim.Adam(each.parameters(), 0.01 + 0.0001 * at)).ToList();
    Train(2, () => { Backward(replicas); Average(replicas); optimizers.ForEach(each => each.step()); }); // SC1024 ^1 "On cuda:1, lr is 0.0101"
}
{
    var replicas = Replicate(2, Small);
    Expect.Replicas(replicas);
    Backward(replicas);
    Average(replicas);
    nn.utils.clip_grad_norm_(replicas[0].parameters(), 0.01);
    Sgd(replicas).ForEach(each => each.step()); // SC1024 ^1 "weight on cuda:1 differs from the one on cuda:0"
}
{
    var replicas = Replicate(2, Small);
    Expect.Replicas(replicas);
    var optimizers = Sgd(replicas);
    Train(2, () =>
    {
        Backward(replicas);
        Average(replicas);
        optimizers.ForEach(each => each.step());
        Quietly(() => replicas[0].parameters().First().mul_(0.99)); // SC1024 "after mul_(), weight"
    });
}
{
    var replicas = Replicate(3, Small);
    Expect.Replicas(replicas);
    Backward(replicas[1..]);
    Reduce(replicas, grads => grads.mean([0]));
    Sgd(replicas).ForEach(each => each.step()); // SC1025 ^1 "0.6667 times the one-device gradient"
}
{
    var replicas = Replicate(2, Small);
    Expect.Replicas(replicas);
    Backward(replicas);
    Average(replicas);
    Sgd([replicas[0], replicas[0]]).ForEach(each => each.step()); // SC1025 "is applied 2 times to weight on cuda:0"
}
{ // Local steps at unequal rates, whose mean is not one device's step.
    var replicas = Replicate(2, Small);
    Expect.Replicas(replicas);
    Backward(replicas);
    replicas.Select((each, at) => optim.SGD(each.parameters(), 0.1 + at)).ToList().ForEach(each => each.step()); // SC1025 "its own gradient alone"
    Quietly(() => Array.ForEach(Columns(replicas), copies => { var mean = (copies[0] + copies[1].to(Gpu(0))) / 2; Array.ForEach(copies, each => each.copy_(mean)); }));
}
{ // One that is not given the weights, and that runs only after the other has stepped.
    var (model, replicas) = (Small(), new[] { Small(), Small() });
    replicas[0].to(Gpu(0)).load_state_dict(model.state_dict());
    replicas[1].to(Gpu(1)); // SC1020 "weight on cuda:1 differs"
    Expect.Replicas(replicas);
    replicas.Zip(Sgd(replicas)).ToList().ForEach(pair => { Backward([pair.First]); pair.Second.step(); });
}
{
    var replicas = Replicate(3, Small);
    Expect.Replicas(replicas);
    Array.ForEach(replicas, each => (Loss(each) / 3 / 3).backward());
    Sum(replicas);
    Sgd(replicas).ForEach(each => each.step()); // SC1025 ^2 "updates weight"
}
{
    var replicas = Replicate(2, Small);
    Expect.Replicas(replicas);
    Backward(replicas);
    Sum(replicas);
    replicas.SelectMany(each => each.parameters()).ToList().ForEach(p => p.grad!.div(2));
    Sgd(replicas).ForEach(each => each.step()); // SC1025 ^1 "the sum of the 2 replicas' gradients"
}
{
    var replicas = Replicate(2, Small);
    Expect.Replicas(replicas);
    Backward(replicas);
    Average(replicas);
    Quietly(() => Array.ForEach(Columns(replicas)[0], p => p.sub_(p.grad! * 0.1))); // SC2025 "but never bias"
}
{
    var replicas = new[] { Small().to(Gpu(0)), Small().to(Gpu(1)) };
    Backward(replicas);
    Reduce(replicas, grads => grads.mean([0])); // SC2020 "combines the gradients of weight on cuda:0 and cuda:1"
    Backward(replicas);
    var flat = replicas.Select(each => cat(each.parameters().Select(p => p.grad!.flatten()).ToList()).cpu()).ToList();
    flat[0].add_(flat[1]); // SC2020 "add_() combines"
}

class Cached : Module<Tensor, Tensor>
{
    public Parameter Weight = Parameter(randn(4, 3)), Bias = Parameter(zeros(3));
    public Func<Tensor, Tensor>? Apply;

    public Cached() : base(nameof(Cached)) => RegisterComponents();

    public override Tensor forward(Tensor x) => (Apply?.Invoke(x) ?? x.matmul(Weight)) + Bias;
}
