// Each line that ends with a code has a real difference, which one thread meets while the others do the same work rightly.
using TorchSharp;
using static TorchSharp.torch;
using static TorchSharp.torch.autograd;
using static TorchSharp.torch.nn;

manual_seed(4);
ThreadPool.SetMinThreads(4, 4);

var shared = Sequential(Linear(4, 4), Dropout(0.5), Linear(4, 1));
Parallel.For(0, 8, new ParallelOptions { MaxDegreeOfParallelism = 4 }, index =>
{
    var input = randn(3, 4) - 5;
    if (index == 5)
    {
        clamp_min_(input, 0); // SC1008
    }
    shared.call(input).sum().backward();
});

await Task.WhenAll(Enumerable.Range(0, 3).Select(async index =>
{
    var weight = await Task.Run(() => randn(4, requires_grad: true));
    await Task.Yield();
    Halve.apply(weight).sum().backward();
    if (index == 1)
    {
        await Task.Run(() => weight.detach().cuda(device("cuda:1"))); // SC1003
    }
}));

var threads = Enumerable.Range(0, 3).Select(gpu => new Thread(() =>
{
    var place = new Device(DeviceType.CUDA, gpu);
    var model = Linear(4, 1).to(place);
    var input = randn(3, 4, device: place, requires_grad: true);
    Halve.apply(Halve.apply(model.call(input)), gpu == 2).sum().backward();
})).ToList();
threads.ForEach(thread => thread.Start());
threads.ForEach(thread => thread.Join());

class Halve : SingleTensorFunction<Halve>
{
    public override string Name => nameof(Halve);

    public override Tensor forward(AutogradContext context, params object[] inputs)
    {
        context.save_data("inputs", inputs);
        return (Tensor)inputs[0] * 0.5;
    }

    public override List<Tensor> backward(AutogradContext context, Tensor grad)
    {
        // It lets the other threads in.
        Thread.Sleep(1);
        var (inputs, half) = ((object[])context.get_data("inputs"), grad * 0.5);
        if (inputs is [_, true])
        {
            clamp_max_(half, 0); // SC1008
        }
        return inputs.Length == 1 ? [half] : [half, null!];
    }
}
