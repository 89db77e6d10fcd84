// Right ways to reduce grads. None may give a finding or leave anything unchecked.
manual_seed(0);

{ // Eight devices, a lazy declaration, and a model for one device that trains beside them.
    var alone = Small();
    var replicas = Replicate(8, Small, alone);
    var optimizers = Adam(replicas.Append(alone.to(Gpu(0))));
    Expect.Replicas(replicas.Where(_ => true));
    Train(2, () => { Backward(replicas.Append(alone)); Average(replicas); optimizers.ForEach(each => each.step()); });
}
{ // add_ and div_ into the first replica's own grad. Each step declares them again.
    var replicas = Replicate(3, () => new Recurrent()).ToList();
    var optimizers = Sgd(replicas);
    Train(2, () =>
    {
        Expect.Replicas(replicas);
        Backward(replicas);
        foreach (var copies in Columns(replicas))
        {
            Array.ForEach(copies[1..], copy => copies[0].grad!.add_(copy.grad!.to(Gpu(0))));
            copies[0].grad!.div_(3);
            Array.ForEach(copies[1..], copy => copy.grad!.copy_(copies[0].grad!));
        }
        optimizers.ForEach(each => each.step());
    });
}
foreach (var count in new[] { 2, 3 })
{ // Each loss divided by N, and the grads summed. Then one backward for the mean of the losses, and one for their sum.
    var replicas = Replicate(count, Small);
    Expect.Replicas(replicas);
    var optimizers = Sgd(replicas);
    void Finish(Action<Module[]> reduce) { reduce(replicas); optimizers.ForEach(each => each.step()); Array.ForEach(replicas, each => each.zero_grad()); }
    Backward(replicas, 1.0 / count);
    Finish(Sum);
    stack(replicas.Select(each => Loss(each).to(Gpu(0))).ToList()).mean().backward();
    Finish(Sum);
    replicas.Select(each => Loss(each).to(Gpu(0))).Aggregate((a, b) => a + b).backward();
    Finish(Average);
    // The outputs gathered, as DataParallel does.
    cat(replicas.Select(each => each.call(randn(2, 4).to(Home(each))).to(Gpu(0))).ToList()).square().mean().backward();
    Finish(Sum);
    // Half a squared error, with a penalty on the weights.
    Array.ForEach(replicas, each => (each.call(randn(2, 4).to(Home(each))).square().mean() * 0.5 + each.parameters().First().square().sum() * 0.01).backward());
    Finish(Average);
}
{ // Uneven batches.
    int[] sizes = [4, 2, 1];
    var replicas = Replicate(3, Small);
    Expect.Replicas(replicas);
    var optimizers = Sgd(replicas);
    void Step(Func<int, Tensor> loss, Func<Tensor, Tensor> reduce, int taking = 3)
    {
        Array.ForEach(replicas, each => each.zero_grad());
        Enumerable.Range(0, taking).ToList().ForEach(at => loss(at).backward());
        Reduce(replicas, reduce);
        optimizers.ForEach(each => each.step());
    }
    Step(at => Loss(replicas[at], sizes[at]), grads => (grads[0] * 4 + grads[1] * 2 + grads[2]) / 7);
    Step(at => Loss(replicas[at], sizes[at]) * (sizes[at] / 7f), grads => grads.sum([0L]));
    Step(at => Loss(replicas[at], sizes[at], Reduction.Sum), grads => grads.sum([0L]) / 7);
    Step(at => Loss(replicas[at], sizes[at], Reduction.Sum) / 7, grads => grads.sum([0L]));
    // A mean over the 5 samples that a mask leaves.
    Step(at => (Loss(replicas[at], 3, Reduction.None) * tensor(new[] { 1f, at > 0 ? 1 : 0, 0 }).to(Gpu(at))).sum() / 5, grads => grads.sum([0L]));
    // The last batch is too small for every device.
    Step(at => Loss(replicas[at], 1), grads => grads.sum([0L]) / 2, taking: 2);
    Step(at => Loss(replicas[at], 1), grads => grads.mean([0]), taking: 2);
}
{ // Summed, as declared.
    var replicas = Replicate(3, Small);
    Expect.Replicas(replicas, summed: true);
    var optimizers = Sgd(replicas, 0.1 / 3);
    Train(2, () => { Backward(replicas); Sum(replicas); optimizers.ForEach(each => each.step()); });
}
{ // Accumulation, loss scaling, a warm-up, and a skipped step.
    var replicas = Replicate(2, Small);
    Expect.Replicas(replicas);
    var optimizers = Adam(replicas);
    void Step(double scale, Action between, Func<Tensor, Tensor> reduce)
    {
        Backward(replicas, scale);
        between();
        Array.ForEach(replicas, each => (Loss(each) * scale).backward());
        Reduce(replicas, reduce);
        optimizers.ForEach(each => each.step());
    }
    Loss(replicas[0]).backward();
    Step(0.5, () => { }, grads => grads.mean([0]));
    Step(1, () => { }, grads => grads.sum([0L]) / 4);
    Step(1, () => Average(replicas), grads => grads.mean([0]));
    Step(0.25, () => { }, grads => grads.sum([0L]));
    Backward(replicas);
    Average(replicas);
    Step(512, () => { }, grads => (grads / 1024).mean([0]));
}
{ // What follows the reduction, and weight decay before it.
    var replicas = Replicate(2, Small);
    Expect.Replicas(replicas);
    var optimizers = Sgd(replicas);
    var schedules = optimizers.Select(each => optim.lr_scheduler.StepLR(each, 1, 0.5)).ToList();
    void Step(Action<Module> before, Action<Module> after)
    {
        Backward(replicas);
        Quietly(() => Array.ForEach(replicas, before));
        Average(replicas);
        Quietly(() => Array.ForEach(replicas, after));
        optimizers.ForEach(each => each.step());
        schedules.ForEach(each => each.step());
    }
    Step(_ => { }, each => nn.utils.clip_grad_norm_(each.parameters(), 0.01));
    Step(_ => { }, each => nn.utils.clip_grad_value_(each.parameters(), 0.01));
    Step(_ => { }, each =>
    {
        var norm = Math.Sqrt(each.parameters().Sum(p => p.grad!.square().sum().item<float>()));
        each.parameters().ToList().ForEach(p => p.grad!.mul_(0.01 / norm));
    });
    Step(each => each.parameters().ToList().ForEach(p => p.grad!.add_(p, 0.1)), _ => { });
}
{ // A flat bucket, clipped while it is flat. Then in half precision, through C# arrays, and from autograd.grad.
    var replicas = Replicate(2, Mlp);
    Expect.Replicas(replicas);
    var optimizers = Sgd(replicas);
    Backward(replicas);
    var flat = replicas.Select(each => cat(each.parameters().Select(p => p.grad!.flatten()).ToList()).to(Gpu(0))).Aggregate((a, b) => a + b) / 2;
    flat.mul_(0.01 / flat.norm());
    foreach (var replica in replicas)
    {
        var pieces = flat.split(replica.parameters().Select(p => p.numel()).ToArray());
        replica.parameters().Zip(pieces).ToList().ForEach(pair => pair.First.grad!.copy_(pair.Second.view(pair.First.shape)));
    }
    optimizers.ForEach(each => each.step());

    Backward(replicas);
    Reduce(replicas, grads => grads.half().mean([0]).@float());
    optimizers.ForEach(each => each.step());

    Backward(replicas);
    Reduce(replicas, grads => tensor(grads[0].cpu().data<float>().Zip(grads[1].cpu().data<float>(), (a, b) => (a + b) / 2).ToArray()).view(grads[0].shape));
    Array.ForEach(replicas, each => nn.utils.clip_grad_norm_(each.parameters(), 0.01));
    optimizers.ForEach(each => each.step());

    foreach (var replica in replicas)
    {
        var parameters = replica.parameters().ToList<Tensor>();
        parameters.Zip(autograd.grad([Loss(replica)], parameters)).ToList().ForEach(pair => pair.First.grad = pair.Second);
    }
    Average(replicas);
    optimizers.ForEach(each => each.step());
}
{ // Each replica adds the grads in its own order, with batch norm, dropout and evaluation in between.
    var replicas = Replicate(3, () => Sequential(Linear(4, 3), BatchNorm1d(3), Dropout(0.3), Linear(3, 3)));
    Expect.Replicas(replicas);
    var optimizers = Adam(replicas);
    Train(4, () =>
    {
        Backward(replicas);
        foreach (var copies in Columns(replicas))
        {
            var grads = Stacked(copies);
            Enumerable.Range(0, 3).ToList().ForEach(at => copies[at].grad!.copy_((grads[at] + grads[(at + 1) % 3] + grads[(at + 2) % 3]) / 3));
        }
        optimizers.ForEach(each => each.step());
        replicas[0].eval();
        Quietly(() => Loss(replicas[0]));
        Loss(replicas[0]);
        replicas[0].train();
    });
}
