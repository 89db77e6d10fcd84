// Each mistake has a comment on the line of its finding: the code, how many lines up its cause is, and its words.
manual_seed(0);
Tensor Score(Tensor output, Tensor y) => functional.cross_entropy(output, y.to(output.device));

{
    var job = new Job(3);
    Train(2, () =>
    {
        var xs = randn(9, 4).chunk(3);
        job.Step(d =>
        {
            var x = xs[d / 2].to(Gpu(d));
            return job.Models[d].call((x - 1) / 2 + 0.1 * randn_like(x)).square().mean(); // SC1027 ^1 "cuda:0 and cuda:1 train on the same samples"
        });
    });
}
{ // A GAN's judge, which sees its fakes first.
    var (job, makers) = (new Job(2), Replicate(2, () => Linear(2, 4)));
    Train(2, () =>
    {
        var real = randn(4, 4).chunk(2);
        job.Step(d => job.Models[d].call(makers[d].call(randn(2, 2, device: Gpu(d))).detach()).mean()
            - job.Models[d].call(real[0].to(Gpu(d))).mean()); // SC1027 "the same samples"
    });
}
{ // Split before the declaration.
    var (x, y) = Job.Data(12);
    var parts = new[] { 0, 1 }.Select(d => (x.narrow(0, 4 * d, 6).to(Gpu(d)), y.narrow(0, 4 * d, 6))).ToArray();
    var job = new Job(2);
    Train(2, () => job.Step(d => Score(job.Models[d].call(parts[d].Item1), parts[d].Item2))); // SC1027 ^2 "overlap, in 2 of 6 samples"
}
{
    var (job, (x, y)) = (new Job(2), Job.Data(8));
    var loaders = new[] { 0, 1 }.Select(_ => torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, y), 4, shuffle: true, device: CPU, seed: 1).GetEnumerator()).ToArray();
    while (loaders.All(each => each.MoveNext()))
        job.Step(d => Score(job.Models[d].call(loaders[d].Current[0].to(Gpu(d))), loaders[d].Current[1])); // SC1027 "the same samples"
}
{
    var job = new Job(2);
    Tensor Load(Random random) => tensor(Enumerable.Range(0, 8).Select(_ => random.NextSingle()).ToArray(), [2, 4]);
    Train(2, () => job.Step(d => job.Models[d].call(Load(new Random(0)).to(Gpu(d))).square().mean())); // SC1027 ^1 "the same samples"
}
{ // Other crops of the same images.
    var (job, images) = (new Job(2), randn(8, 6));
    Train(2, () =>
    {
        var order = randperm(8);
        Tensor Part(int d) => images[order.narrow(0, 0, 4)];
        job.Step(d => job.Models[d].call(Part(d).to(Gpu(d)).roll(d, 1).narrow(1, d, 4)).square().mean()); // SC1027 ^1 "the same samples"
    });
}
{
    var (job, (x, y)) = (new Job(2), Job.Data(8));
    var (xs, ys) = (x.chunk(2), y.chunk(2));
    Train(2, () => job.Step(d =>
    {
        var inputs = xs[d].to(Gpu(d));
        var labels = ys[1 - d].to(Gpu(d)); // SC1028 ^1 "cuda:0 trains on the inputs of samples 0 to 3, with the labels of samples 4 to 7"
        return Score(job.Models[d].call(inputs), labels);
    }));
}
{
    var (job, xs, ys) = (new Job(2), randn(4, 4).split(2), randn(4, 3).split(1));
    Train(2, () => job.Step(d => (job.Models[d].call(xs[d].to(Gpu(d))) - ys[d].to(Gpu(d))).square().mean())); // SC1028 "with the labels of sample 0"
}
{ // Flat arrays, of which only the inputs are shuffled.
    var (job, x, y) = (new Job(2), randn(32).view(8, 4), randn(8, 3));
    Train(2, () =>
    {
        var shuffled = x[randperm(8)];
        job.Step(d => (job.Models[d].call(shuffled.narrow(0, 4 * d, 4).to(Gpu(d))) - y.narrow(0, 4 * d, 4).to(Gpu(d))).square().mean()); // SC1028 "with the labels of samples 0 to 3"
    });
}
{
    var (job, (x, y)) = (new Job(2), Job.Data(8));
    foreach (var batch in torch.utils.data.DataLoader(new Samples(x, y), 4, shuffle: true, device: CPU))
        job.Step(d => CrossEntropyLoss().call(job.Models[d].call(batch["x"].chunk(2)[d].to(Gpu(d))), batch["y"].chunk(2)[0].to(Gpu(d)))); // SC1028 "cuda:1 trains on the inputs"
}
{ // One loss over the outputs, which are gathered in another order than the labels.
    var (job, (x, y)) = (new Job(2), Job.Data(8));
    var outputs = job.Models.Zip(x.chunk(2), (each, part) => each.call(part.to(Home(each))).to(Gpu(0))).Reverse().ToList();
    functional.cross_entropy(cat(outputs), y.to(Gpu(0))).backward(); // SC1028 ^1 "with the labels of samples 4 to 7"
    Sum(job.Models);
    job.Optimizers.ForEach(each => each.step());
}
{
    var job = new Job(3, () => Sequential(Linear(4, 3), BatchNorm1d(3)));
    job.Models[2].eval();
    Train(2, () => job.Step(d => job.Models[d].call(randn(3, 4).to(Gpu(d))).square().mean())); // SC1029 ^1 "1 (BatchNorm1d) trains in eval() on cuda:2, but not on cuda:0 and cuda:1"
}
{ // The model reads its own mode.
    var job = new Job(3, () => new Masked());
    Array.ForEach(job.Models, each => each.eval()); // SC1029 "trains in eval() on cuda:1 and cuda:2"
    job.Models[0].train();
    Train(2, () => job.Step(_ => Job.Data(3)));
}
{
    var job = new Job(4);
    Train(2, () =>
    {
        var (x, y) = Job.Data(10);
        job.Step(d => (x.narrow(0, 2 * d, 2), y.narrow(0, 2 * d, 2))); // SC2021 "4 of the 20 samples that narrow() splits reach no device (20%)"
    });
}
{
    var (job, (x, y)) = (new Job(2), Job.Data(12));
    foreach (var batch in randperm(12).split(6))
    {
        var parts = batch.chunk(3); // SC2021 "4 of the 12 samples"
        job.Step(d => (x[parts[d]], y[parts[d]]));
    }
}
{
    var (job, (x, y)) = (new Job(2), Job.Data(40));
    foreach (var start in new[] { 0, 5, 10 })
        job.Step(d => (x.narrow(0, start + 2 * d, 2), y.narrow(0, start + 2 * d, 2))); // SC2021 "2 of the 14 samples"
}
{
    var job = new Job(2);
    var xs = randn(5, 4).split(4);
    job.Step(d => job.Models[d].call(xs[d].to(Gpu(d))).square().mean(), all => Reduce(all, grads => grads.mean([0]))); // SC2022 ^1 "a sample on cuda:1 counts 4 times as much as one on cuda:0"
}
{
    var job = new Job(2, () => new Centered { Update = (center, mean) => center.add_(mean) }); // SC2023 "the buffer center on cuda:1 drifts away"
    Train(2, () => job.Step(_ => Job.Data(3)));
}
{
    var job = new Job(2);
    var schedule = optim.lr_scheduler.StepLR(job.Optimizers[0], 1, 0.5);
    schedule.step();
    Train(2, () => { Backward(job.Models); Average(job.Models); job.Optimizers.ForEach(each => each.step()); }); // SC1024 ^1 "On cuda:1, lr is 0.1"
}
{
    var job = new Job(2);
    job.Optimizers[1].ParamGroups.First().LearningRate = 0.3;
    job.Optimizers.ForEach(each => optim.lr_scheduler.StepLR(each, 5));
    Train(2, () => { Backward(job.Models); Average(job.Models); job.Optimizers.ForEach(each => each.step()); }); // SC1024 ^2 "On cuda:1, lr is 0.3"
}
{
    var job = new Job(2);
    job.Optimizers[1].ParamGroups.First().LearningRate = 0.2;
    Train(2, () => { Backward(job.Models); Average(job.Models); job.Optimizers.ForEach(each => each.step()); }); // SC1024 ^1 "On cuda:1, lr is 0.2"
}
{
    var job = new Job(2);
    job.Step(_ => Job.Data(3));
    job.Optimizers[0] = optim.SGD(job.Models[0].parameters(), 0.1, momentum: 0.9);
    Train(2, () => { Backward(job.Models); Average(job.Models); job.Optimizers.ForEach(each => each.step()); }); // SC1024 ^1 "weight on cuda:1 differs"
}

class Masked : Module<Tensor, Tensor>
{
    readonly Linear head = Linear(4, 3);

    public Masked() : base(nameof(Masked)) => RegisterComponents();

    public override Tensor forward(Tensor x) => head.call(functional.dropout(x, 0.2, training));
}
