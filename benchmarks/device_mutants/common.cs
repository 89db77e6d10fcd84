// This is appended to each program, and is not mutated.
static class Job
{
    public const int Steps = 4;

    public static Device[] Gpus(int count) => [.. Enumerable.Range(0, count).Select(index => device(DeviceType.CUDA, index))];

    public static Module<Tensor, Tensor> Build() => Sequential(Linear(4, 5), new Damper(), Linear(5, 2));

    public static Module<Tensor, Tensor> Start()
    {
        manual_seed(0);
        return Build();
    }

    public static (Tensor, Tensor) Batch(int step, int size)
    {
        manual_seed(step);
        return (randn(size, 4), randn(size, 2));
    }

    public static Tensor Table()
    {
        manual_seed(0);
        return randn(12, 6);
    }

    public static (Tensor, Tensor) Lookups(int step)
    {
        manual_seed(step);
        return (randint(12, [18]), randn(18, 6));
    }

    // In one write, since ranks share the output.
    public static void Show(IEnumerable<Tensor> weights)
    {
        var numbers = weights.SelectMany(each => each.detach().cpu().contiguous().data<float>().ToArray());
        Console.OpenStandardOutput().Write(System.Text.Encoding.UTF8.GetBytes($"weights {string.Join(" ", numbers)}\n"));
    }

    public static void Show(params Module<Tensor, Tensor>[] models) => Array.ForEach(models, model => Show(model.parameters()));
}

// It depends on the mode as dropout does, but draws nothing, so that one device can give the same weights.
class Damper() : Module<Tensor, Tensor>("damper")
{
    public override Tensor forward(Tensor x) => training ? x.tanh() * 0.8 : x.tanh();
}
