// Right ways to update replicas. None may give a finding or leave anything unchecked.
manual_seed(0);

{ // The first replica steps, and hands out its weights. Afterwards it alone is reloaded and moved.
    var replicas = Replicate(3, Small);
    var optimizer = Adam(replicas[..1])[0];
    Expect.Replicas(replicas);
    Train(2, () =>
    {
        Backward(replicas);
        Array.ForEach(Columns(replicas), copies => copies[0].grad = Stacked(copies).mean([0]));
        optimizer.step();
        Quietly(() => Loss(replicas[1]));
        Array.ForEach(replicas[1..], each => each.load_state_dict(replicas[0].state_dict()));
    });
    replicas[0].load_state_dict(Small().state_dict());
    replicas[0].to(CPU);
}
{ // A master on the CPU. Each replica is moved and given the weights only just before it computes.
    var master = Mlp();
    var replicas = new[] { Mlp(), Mlp() };
    Expect.Replicas(replicas);
    var optimizer = Adam([master])[0];
    Train(3, () =>
    {
        master.parameters().ToList().ForEach(p => p.grad = zeros_like(p));
        for (var at = 0; at < 2; at++)
        {
            replicas[at].to(Gpu(at)).load_state_dict(master.state_dict());
            Backward([replicas[at]]);
            master.parameters().Zip(replicas[at].parameters()).ToList().ForEach(pair => pair.First.grad!.add_(pair.Second.grad!.cpu(), 0.5));
        }
        nn.utils.clip_grad_norm_(master.parameters(), 0.01);
        optimizer.step();
    });
}
{ // A master and an optimizer on each device.
    var masters = Replicate(2, Small);
    var replicas = Replicate(2, Small, masters[0]);
    Expect.Replicas(replicas);
    var optimizers = Adam(masters);
    Train(2, () =>
    {
        Backward(replicas);
        Columns(masters).Zip(Columns(replicas)).ToList().ForEach(pair => Array.ForEach(pair.First, p => p.grad = Stacked(pair.Second).mean([0]).to(p.device)));
        optimizers.ForEach(each => each.step());
        replicas.Zip(masters).ToList().ForEach(pair => pair.First.load_state_dict(pair.Second.state_dict()));
    });
}
{ // New replicas for each step, and a master that is updated by hand.
    var master = Small();
    Train(2, () =>
    {
        var replicas = Replicate(2, Small, master);
        Expect.Replicas(replicas);
        Backward(replicas);
        Quietly(() => master.parameters().Zip(Columns(replicas)).ToList().ForEach(pair => pair.First.sub_(Stacked(pair.Second).mean([0]).cpu() * 0.1)));
    });
}
{ // SGD by hand, in several forms.
    var replicas = Replicate(3, Small);
    Expect.Replicas(replicas);
    void Step(Action<Parameter, Tensor> update)
    {
        Backward(replicas);
        Quietly(() => Array.ForEach(Columns(replicas), copies =>
        {
            var grads = Stacked(copies);
            Array.ForEach(copies, copy => update(copy, grads.to(copy.device)));
        }));
    }
    Step((p, grads) => p.sub_(grads.mean([0]) * 0.1));
    Step((p, grads) => p.copy_(p * 0.99 - 0.1 * (grads.sum([0L]) / 3)));
    Step((p, grads) => p.sub_(0.1 * grads.sum([0L]) / 3));
    Step((p, grads) => p.set_(p - grads.mean([0]).sign() * 0.1));
    Step((p, grads) => p.detach().add_(grads.mean([0]), -0.1));
}
{ // An optimizer of the program's own.
    var replicas = Replicate(2, Mlp);
    Expect.Replicas(replicas);
    var moments = replicas.SelectMany(each => each.parameters()).Select(p => (p, m: zeros_like(p), v: zeros_like(p))).ToList();
    Train(3, () =>
    {
        Backward(replicas);
        Average(replicas);
        Quietly(() => moments.ForEach(each =>
        {
            each.m.mul_(0.9).add_(each.p.grad!, 0.1);
            each.v.mul_(0.99).addcmul_(each.p.grad!, each.p.grad!, 0.01);
            each.p.mul_(0.999).addcdiv_(each.m, each.v.sqrt() + 1e-8, -0.01);
        }));
    });
}
{ // One optimizer for all, with clipped weights, on one device and on two.
    foreach (var count in new[] { 1, 2 })
    {
        var replicas = Replicate(count, Small);
        Expect.Replicas(ModuleList(replicas));
        var optimizer = optim.RMSProp(replicas.SelectMany(each => each.parameters()).ToList(), 0.01);
        Train(2, () =>
        {
            Backward(replicas);
            Average(replicas);
            optimizer.step();
            Quietly(() => replicas.SelectMany(each => each.parameters()).ToList().ForEach(p => p.clamp_(-0.2, 0.2)));
        });
    }
}
{ // Local steps of SGD, and then the mean of the weights.
    var replicas = Replicate(3, Small);
    Expect.Replicas(replicas);
    var optimizers = Sgd(replicas);
    Train(3, () =>
    {
        replicas.Zip(optimizers).ToList().ForEach(pair => { Backward([pair.First]); pair.Second.step(); });
        Quietly(() => Array.ForEach(Columns(replicas), copies =>
        {
            var mean = stack(copies.Select(copy => copy.to(Gpu(0))).ToList()).mean([0]);
            Array.ForEach(copies, copy => copy.copy_(mean));
        }));
    });
}
{ // Frozen, tied and unused parameters, a head that only one replica uses, a teacher, an anchor and a right cache.
    var replicas = Replicate(2, () => new Awkward());
    Array.ForEach(replicas, each => each.Prepare());
    Expect.Replicas(replicas);
    var teachers = Replicate(2, () => new Awkward());
    Array.ForEach(teachers, each => each.Prepare());
    var anchors = replicas.Select(each => each.parameters().First().detach().clone()).ToArray();
    var optimizers = Sgd(replicas);
    for (var step = 0; step < 3; step++)
    {
        for (var at = 0; at < 2; at++)
        {
            var (replica, x) = (replicas[at], randn(5, 4).to(Gpu(at)));
            replica.zero_grad();
            replica.UsesExpert = at == step;
            var pull = ((replica.parameters().First() - anchors[at]).square() * rand_like(anchors[at])).sum();
            (functional.mse_loss(at == 0 ? replica.forward(x) : replica.call(x), teachers[at].call(x).detach()) + pull).backward();
        }
        Average(replicas);
        optimizers.ForEach(each => each.step());
        Console.WriteLine((replicas[0].parameters().First() - replicas[1].parameters().First().to(Gpu(0))).abs().max().item<float>());
    }
}
{ // A GAN: each half's backward also reaches the other.
    var (makers, judges) = (Replicate(2, () => (Module<Tensor, Tensor>)Linear(4, 4)), Replicate(2, () => (Module<Tensor, Tensor>)Linear(4, 4)));
    Expect.Replicas(makers);
    Expect.Replicas(judges);
    var halves = new[] { (judges, Adam(judges)), (makers, Adam(makers)) };
    Train(2, () => Array.ForEach(halves, half =>
    {
        Array.ForEach(half.Item1, each => each.zero_grad());
        Enumerable.Range(0, 2).ToList().ForEach(at => judges[at].call(makers[at].call(randn(3, 4).to(Gpu(at)))).square().mean().backward());
        Average(half.Item1);
        half.Item2.ForEach(each => each.step());
    }));
}
{ // One thread for each GPU. The first is always a step ahead of the others.
    var replicas = Replicate(3, Small);
    Expect.Replicas(replicas);
    var optimizers = Adam(replicas);
    using var reduced = new Barrier(3, _ => Average(replicas));
    using var ahead = new SemaphoreSlim(0);
    var threads = Enumerable.Range(0, 3).Select(at => new Thread(() =>
    {
        Backward([replicas[at]]);
        for (var step = 0; step < 3; step++)
        {
            reduced.SignalAndWait();
            if (at > 0) ahead.Wait();
            optimizers[at].step();
            Backward([replicas[at]]);
            if (at == 0) ahead.Release(2);
        }
    })).ToList();
    threads.ForEach(each => each.Start());
    threads.ForEach(each => each.Join());
}
{ // Replicas that are only for inference.
    var replicas = Replicate(2, Small);
    Expect.Replicas(replicas);
    Quietly(() => Array.ForEach(replicas, each => Loss(each)));
}
{ // Undeclared: equal replicas, and statistics over the grads of unlike models.
    var replicas = Replicate(2, Mlp);
    var optimizers = Sgd(replicas);
    Train(2, () => { Backward(replicas); Average(replicas); optimizers.ForEach(each => each.step()); });
    var models = new[] { Small(), Small() };
    Backward(models);
    var flat = models.Select(each => cat(each.parameters().Select(p => p.grad!.flatten()).ToList())).ToList();
    Console.WriteLine(((flat[0] * flat[1]).sum() + (flat[0] - flat[1]).norm() + stack(flat).norm()).item<float>());
}

class Awkward : Module<Tensor, Tensor>
{
    readonly Linear first = Linear(4, 4), tied = Linear(4, 4), frozen = Linear(4, 4), unused = Linear(4, 4), expert = Linear(4, 4);
    List<Tensor> cache = [];

    public Awkward() : base(nameof(Awkward)) => RegisterComponents();

    public bool UsesExpert;

    public void Prepare()
    {
        tied.weight = first.weight;
        frozen.parameters().ToList().ForEach(p => p.requires_grad = false);
        cache = [first.weight, first.bias!];
    }

    public override Tensor forward(Tensor x)
    {
        x = frozen.call(tied.call((x.matmul(cache[0].t()) + cache[1]).tanh()));
        return UsesExpert ? expert.call(x) : x;
    }
}
