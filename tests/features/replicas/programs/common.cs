
// The tests append this to each of the other programs.
static class Loop
{
    public static Device Gpu(int index) => device(DeviceType.CUDA, index);

    public static Module<Tensor, Tensor> Mlp() => Sequential(Linear(4, 3), Tanh(), Linear(3, 3));

    public static Module<Tensor, Tensor> Small() => Linear(4, 3);

    public static T[] Replicate<T>(int count, Func<T> build, T? model = null)
        where T : Module
    {
        var state = (model ?? build()).state_dict();
        var replicas = Enumerable.Range(0, count).Select(index => build().to(Gpu(index))).ToArray();
        Array.ForEach(replicas, replica => replica.load_state_dict(state));
        return replicas;
    }

    public static Device Home(Module replica) => replica.parameters().First().device;

    public static Tensor Loss(Module<Tensor, Tensor> replica, int size = 5, Reduction reduction = Reduction.Mean)
    {
        var gpu = Home(replica);
        return functional.cross_entropy(replica.call(randn(size, 4).to(gpu)), randint(3, [size]).to(gpu), reduction: reduction);
    }

    public static void Backward(IEnumerable<Module<Tensor, Tensor>> replicas, double scale = 1)
    {
        foreach (var replica in replicas)
        {
            replica.zero_grad();
            (Loss(replica) * scale).backward();
        }
    }

    /// <summary>For each parameter of the model, its copies.</summary>
    public static Parameter[][] Columns(IEnumerable<Module> replicas)
    {
        var rows = replicas.Select(replica => replica.parameters().ToArray()).ToArray();
        return [.. rows[0].Select((_, at) => rows.Select(row => row[at]).ToArray())];
    }

    public static Tensor Stacked(IEnumerable<Parameter> copies) =>
        stack(copies.Select(copy => (copy.grad ?? zeros_like(copy)).to(Gpu(0))).ToList());

    public static void Reduce(IEnumerable<Module> replicas, Func<Tensor, Tensor> reduce)
    {
        foreach (var copies in Columns(replicas).Where(copies => copies.Any(copy => copy.grad is not null)))
        {
            var reduced = reduce(Stacked(copies));
            Array.ForEach(copies, copy => copy.grad = reduced.to(copy.device).clone());
        }
    }

    public static void Average(IEnumerable<Module> replicas) => Reduce(replicas, grads => grads.mean([0]));

    public static void Sum(IEnumerable<Module> replicas) => Reduce(replicas, grads => grads.sum([0L]));

    public static List<optim.Optimizer> Sgd(IEnumerable<Module> replicas, double rate = 0.1) =>
        [.. replicas.Select(replica => optim.SGD(replica.parameters(), rate, momentum: 0.9))];

    public static List<optim.Optimizer> Adam(IEnumerable<Module> replicas) =>
        [.. replicas.Select(replica => optim.Adam(replica.parameters(), 0.01))];

    public static void Train(int steps, Action step)
    {
        for (var done = 0; done < steps; done++)
        {
            step();
        }
    }

    public static void Quietly(Action change)
    {
        using var quiet = no_grad();
        change();
    }
}

class Recurrent : Module<Tensor, Tensor>
{
    readonly GRU gru = GRU(2, 3, batchFirst: true);
    readonly Linear head = Linear(3, 3);

    public Recurrent() : base(nameof(Recurrent)) => RegisterComponents();

    public override Tensor forward(Tensor x) => head.call(gru.call(x.view(-1, 2, 2)).Item2[0]);
}

/// <summary>Declared replicas, and a step that is right in all but what the caller's loss does.</summary>
class Job
{
    public Job(int count, Func<Module<Tensor, Tensor>>? build = null, bool sameBatch = false)
    {
        Models = Loop.Replicate(count, build ?? Loop.Small);
        Expect.Replicas(Models, sameBatch: sameBatch);
        Optimizers = Loop.Sgd(Models);
    }

    public Module<Tensor, Tensor>[] Models { get; }

    public List<optim.Optimizer> Optimizers { get; }

    public static (Tensor, Tensor) Data(int size) => (randn(size, 4), randint(3, [size]));

    /// <summary>The loss is given the device's number.</summary>
    public void Step(Func<int, Tensor> loss, Action<Module[]>? reduce = null)
    {
        for (var d = 0; d < Models.Length; d++)
        {
            Models[d].zero_grad();
            loss(d).backward();
        }
        (reduce ?? Loop.Average)(Models);
        Optimizers.ForEach(each => each.step());
    }

    public void Step(Func<int, (Tensor, Tensor)> part) => Step(d =>
    {
        var (x, y) = part(d);
        return functional.cross_entropy(Models[d].call(x.to(Loop.Gpu(d))), y.to(Loop.Gpu(d)));
    });
}

class Centered : Module<Tensor, Tensor>
{
    readonly Linear head = Linear(4, 3);
    readonly Tensor center = zeros(4), seen = zeros(4);
    public Action<Tensor, Tensor> Update = (_, _) => { };

    public Centered() : base(nameof(Centered)) => RegisterComponents();

    public override Tensor forward(Tensor x)
    {
        Loop.Quietly(() => Update(center, x.mean([0])));
        seen.copy_(0.9 * seen + 0.1 * x.mean([0]));
        return head.call(functional.dropout(x - center, 0.2, training));
    }
}

class Samples(Tensor x, Tensor y) : torch.utils.data.Dataset
{
    public override long Count => x.shape[0];

    public override Dictionary<string, Tensor> GetTensor(long index) => new() { ["x"] = x[index], ["y"] = y[index] };
}
