// Right ways to feed replicas, and look-alikes of wrong ones. None may give a finding or leave anything unchecked.
manual_seed(0);
var random = new Random(0);

{ // Shuffled epochs that drop the last batch, with normalising and noise. The end of the data is held out.
    var (job, (x, y)) = (new Job(2), Job.Data(24));
    Train(2, () =>
    {
        var order = randperm(19);
        for (var start = 0; start + 8 <= 19; start += 8)
        {
            Tensor Part(Tensor all, int d) => all.index_select(0, order.narrow(0, start + 4 * d, 4));
            job.Step(d => ((Part(x, d) - x.mean([0])) / x.std() + 0.1 * randn(4, 4), Part(y, d)));
        }
    });
}
{ // Sampling with replacement from very few samples, by torch, by C#, and as the start of a shuffle.
    var (x, y) = Job.Data(6);
    var (one, other, third) = (new Job(3), new Job(2), new Job(2));
    Train(3, () => one.Step(_ => { var at = randint(6, [2]); return (x[at], y[at]); }));
    Train(4, () => other.Step(_ => { var at = random.Next(5); return (x.narrow(0, at, 2), y.narrow(0, at, 2)); }));
    Train(2, () => { var at = randperm(6); third.Step(d => (x[at.narrow(0, 2 * d, 2)], y[at.narrow(0, 2 * d, 2)])); });
}
{ // Data that repeats itself, and inputs that are all zeros.
    var (x, y) = Job.Data(2);
    var (xs, ys, job, blank) = (x.repeat(4, 1).chunk(2), y.repeat(4).chunk(2), new Job(2), new Job(2));
    Train(2, () => job.Step(d => (xs[d], ys[d])));
    Train(2, () => blank.Step(_ => (zeros(3, 4), randint(3, [3]))));
}
{ // Data from formulas and from prototypes, and one input with other targets.
    var (grid, centers, job, classes, fixedInput) = (linspace(0, 1, 12).view(3, 4), randn(3, 4), new Job(2), new Job(2), new Job(2));
    Train(2, () => job.Step(d => ((grid + d).sin(), arange(3))));
    Train(2, () => classes.Step(_ => (centers[arange(6) % 3] + randn(6, 4), arange(6) % 3)));
    Train(2, () => fixedInput.Step(d => (centers, (arange(3) + d) % 3)));
}
{ // The same batch, as declared.
    var job = new Job(2, () => Sequential(Dropout(0.5), Linear(4, 3)), sameBatch: true);
    Train(2, () => { var batch = Job.Data(4); job.Step(_ => batch); });
}
{ // Loaders, with a short last batch that is weighed by size, and one loader for each device.
    var (job, (x, y)) = (new Job(2), Job.Data(11));
    foreach (var batch in torch.utils.data.DataLoader(new Samples(x, y), 4, shuffle: true, device: CPU))
    {
        var (xs, ys) = (batch["x"].tensor_split(2), batch["y"].tensor_split(2));
        job.Step(d => functional.cross_entropy(job.Models[d].call(xs[d].to(Gpu(d))), ys[d].to(Gpu(d))) * xs[d].shape[0] / batch["x"].shape[0], Sum);
    }
    var loaders = new[] { 0, 1 }.Select(d => torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x[TensorIndex.Slice(d, null, 2)], y[TensorIndex.Slice(d, null, 2)]), 2, shuffle: true, device: CPU, drop_last: true).GetEnumerator()).ToArray();
    while (loaders.All(each => each.MoveNext())) job.Step(d => (loaders[d].Current[0], loaders[d].Current[1]));
}
{ // Windows of a series, which overlap, with targets that are ahead. Then samples that lie along the second dimension.
    var (series, prices, job) = (randn(40), randn(40, 3), new Job(2));
    var windows = randn(40, 4);
    for (var step = 0; step < 2; step++)
    {
        Tensor Windows(int d, int ahead, int length) => stack(Enumerable.Range(6 * step + 3 * d, 3).Select(at => series.narrow(0, at + ahead, length))).to(Gpu(d));
        job.Step(d => functional.mse_loss(job.Models[d].call(Windows(d, 0, 4)), Windows(d, 4, 3)));
    }
    var (forecast, timeMajor) = (new Job(2), new Job(2));
    foreach (var start in new[] { 0, 6 })
    {
        forecast.Step(d => functional.l1_loss(forecast.Models[d].call(windows.narrow(0, start + 3 * d, 3).to(Gpu(d))), prices.narrow(0, start + 3 * d + 1, 3).to(Gpu(d))));
        var (xs, ys) = (randn(6, 4, 4).chunk(2, 1), randint(3, [4]).chunk(2));
        timeMajor.Step(d => functional.cross_entropy(timeMajor.Models[d].call(xs[d].to(Gpu(d))).mean([0]), ys[d].to(Gpu(d))));
    }
}
{ // Micro-batches, mixup, and C# arrays that are copied into one buffer for each device.
    var (job, staged) = (new Job(2), new Job(2));
    Train(2, () =>
    {
        var ((x, y), order) = (Job.Data(8), randperm(8));
        var (xs, ys, others) = ((0.7 * x + 0.3 * x[order]).chunk(4), y.chunk(4), y[order].chunk(4));
        Tensor Mixed(int d, int at)
        {
            var output = job.Models[d].call(xs[at].to(Gpu(d)));
            return (0.3 * functional.cross_entropy(output, others[at].to(Gpu(d))) + 0.7 * functional.cross_entropy(output, ys[at].to(Gpu(d)))) / 2;
        }
        job.Step(d => { Mixed(d, d).backward(); return Mixed(d, d + 2); });
    });
    var buffers = new[] { zeros(2, 4, device: Gpu(0)), zeros(2, 4, device: Gpu(1)) };
    Train(2, () => staged.Step(d => (buffers[d].copy_(tensor(Enumerable.Range(0, 8).Select(_ => random.NextSingle()).ToArray()).view(2, 4)), tensor(new long[] { 0, 1 }))));
}
{ // A loss on the derivative by the input, and points at the edge that all devices use.
    var (job, grid, edge) = (new Job(2, () => Sequential(Linear(1, 3), Tanh())), linspace(0, 1, 8).unsqueeze(1), eye(2, 1));
    Train(2, () => job.Step(d =>
    {
        var x = grid.chunk(2)[d].to(Gpu(d)).requires_grad_();
        var slope = autograd.grad([job.Models[d].call(x).sum()], [x], create_graph: true, retain_graph: true)[0] + autograd.grad([x.sum()], [x])[0];
        return (slope - x.cos()).square().mean() + job.Models[d].call(edge.to(Gpu(d))).square().mean();
    }));
}
{ // A warm-up on one batch, layers that are frozen on all, evaluation, and eval() where it changes nothing.
    var (job, plain) = (new Job(2, () => Sequential(Linear(4, 3), BatchNorm1d(3), Dropout(0.5))), new Job(2));
    var warm = randn(3, 4);
    Array.ForEach(job.Models, each => each.call(warm.to(Home(each))).sum().backward());
    plain.Models[0].eval();
    Train(2, () =>
    {
        Array.ForEach(job.Models, each => { each.train(); each.children().ElementAt(1).eval(); });
        job.Step(_ => Job.Data(3));
        plain.Step(_ => Job.Data(3));
        job.Models[0].eval();
        job.Models[0].call(warm.to(Gpu(0))).sum().backward();
    });
}
{ // A buffer that is averaged after each step, beside one that training never reads.
    var job = new Job(2, () => new Centered { Update = (center, mean) => center.add_(mean) });
    Train(3, () =>
    {
        job.Step(_ => Job.Data(3));
        var centers = job.Models.Select(each => each.get_buffer("center")!).ToList();
        var mean = (centers[0] + centers[1].to(Gpu(0))) / 2;
        centers.ForEach(each => each.copy_(mean));
    });
}
