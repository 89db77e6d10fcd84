// Correct ways to use threads. An argument chooses one of them.
using TorchSharp;
using static TorchSharp.torch;
using static TorchSharp.torch.autograd;
using static TorchSharp.torch.nn;

const int Gpus = 3;
manual_seed(3);
var four = new ParallelOptions { MaxDegreeOfParallelism = 4 };
ThreadPool.SetMinThreads(4, 4);

if (Chosen("draws"))
{
    var shared = Sequential(Linear(4, 6), Dropout(0.5), new Residual());
    shared.register_forward_hook((module, input, output) => output + rand_like(output));
    Parallel.For(0, 8, four, index =>
    {
        using var scope = NewDisposeScope();
        using var mode = set_grad_enabled(index % 2 == 0);
        shared.call(randn(3, 4)).sum().item<float>();
        randperm(5, generator: new Generator((ulong)index));
    });
}

if (Chosen("shared-grads"))
{
    var shared = Sequential(Linear(4, 6), new Residual(), Linear(6, 1));
    var optimizer = optim.Adam(shared.parameters(), 0.01);
    for (var step = 0; step < 2; step++)
    {
        shared.zero_grad();
        Parallel.For(0, 4, four, _ => Halve.apply(shared.call(Halve.apply(randn(3, 4, requires_grad: true)))).pow(2).mean().backward());
        optimizer.step();
    }
}

if (Chosen("tasks"))
{
    await Task.WhenAll(Enumerable.Range(0, 3).Select(async index =>
    {
        await Task.Yield();
        var model = Sequential(Linear(4, 4), BatchNorm1d(4), Linear(4, 1));
        var optimizer = optim.SGD(model.parameters(), 0.1, momentum: 0.9);
        for (var step = 0; step < 2; step++)
        {
            var batch = await Task.Run(() => randn(5, 4));
            var loss = model.call(batch).pow(2).mean();
            await Task.Delay(index);
            model.zero_grad();
            await Task.Run(() => loss.backward());
            optimizer.step();
        }
    }));
}

if (Chosen("replicas"))
{
    var replicas = Enumerable.Range(0, Gpus).Select(_ => Sequential(Linear(4, 6), new Residual(), Linear(6, 1))).ToArray();
    for (var gpu = Gpus - 1; gpu >= 0; gpu--)
    {
        replicas[gpu].load_state_dict(replicas[0].state_dict());
        replicas[gpu].to(Gpu(gpu));
    }
    SharpCheck.Expect.Replicas(replicas);
    using var barrier = new Barrier(Gpus, _ => AverageGrads(replicas));
    OnThreads(Gpus, gpu =>
    {
        var optimizer = optim.SGD(replicas[gpu].parameters(), 0.1);
        for (var step = 0; step < 2; step++)
        {
            replicas[gpu].zero_grad();
            Halve.apply(Halve.apply(replicas[gpu].call(randn(3, 4, device: Gpu(gpu))))).pow(2).mean().backward();
            barrier.SignalAndWait();
            optimizer.step();
        }
    });
}

if (Chosen("one-gpu"))
{
    // Autograd has one thread for the GPU, which serves all of these.
    var weight = randn(4, device: Gpu(0), requires_grad: true);
    OnThreads(3, _ => Halve.apply(Halve.apply(weight * randn(4, device: Gpu(0))).tanh()).sum().backward());
}

if (Chosen("two-gpus"))
{
    // One GPU's half of a backward goes on while the other's is in the program's code.
    var weights = Enumerable.Range(0, 2).Select(gpu => randn(4, device: Gpu(gpu), requires_grad: true)).ToList();
    OnThreads(3, _ => (Halve.apply(weights[0] * 3).to(Gpu(1)) + weights[1].tanh()).sum().backward());
    OnThreads(3, _ => (weights[0].tanh().to(Gpu(1)) + Halve.apply(weights[1] * 3)).sum().backward());
}

if (Chosen("meeting"))
{
    // As in a synchronised BatchNorm, each GPU's backward waits for the others.
    using var barrier = new Barrier(2);
    OnThreads(2, gpu => Meet.apply(Halve.apply(randn(4, device: Gpu(gpu), requires_grad: true)), barrier).sum().backward());
}

bool Chosen(string name) => args.Length == 0 || args.Contains(name);

static Device Gpu(int index) => new(DeviceType.CUDA, index);

static void OnThreads(int count, Action<int> work)
{
    var threads = Enumerable.Range(0, count).Select(index => new Thread(() => work(index))).ToList();
    threads.ForEach(thread => thread.Start());
    threads.ForEach(thread => thread.Join());
}

static void AverageGrads(Module[] replicas)
{
    using var mode = no_grad();
    var parameters = replicas.Select(replica => replica.parameters().ToList()).ToList();
    for (var at = 0; at < parameters[0].Count; at++)
    {
        var grads = parameters.Select(each => each[at].grad!).ToList();
        var mean = stack(grads.Select(grad => grad.to(Gpu(0))).ToList()).mean([0]);
        grads.ForEach(grad => grad.copy_(mean));
    }
}

class Residual : Module<Tensor, Tensor>
{
    private readonly Module<Tensor, Tensor> inner = Linear(6, 6);

    public Residual() : base(nameof(Residual)) => RegisterComponents();

    public override Tensor forward(Tensor input) => input + inner.call(input).tanh();
}

class Halve : SingleTensorFunction<Halve>
{
    public override string Name => nameof(Halve);

    public override Tensor forward(AutogradContext context, params object[] inputs) => (Tensor)inputs[0] * 0.5;

    public override List<Tensor> backward(AutogradContext context, Tensor grad)
    {
        // It lets the other threads in.
        Thread.Sleep(1);
        return [grad * 0.5];
    }
}

class Meet : SingleTensorFunction<Meet>
{
    public override string Name => nameof(Meet);

    public override Tensor forward(AutogradContext context, params object[] inputs)
    {
        context.save_data("barrier", inputs[1]);
        return (Tensor)inputs[0] * 2;
    }

    public override List<Tensor> backward(AutogradContext context, Tensor grad)
    {
        ((Barrier)context.get_data("barrier")).SignalAndWait();
        return [grad * 2, null!];
    }
}
