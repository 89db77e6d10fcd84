using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(0);
var net = new Net();
for (var step = 0; step < 3; step++)
{
    net.call(ones(3, 2)).square().mean().backward();
    using (no_grad())
        foreach (var weight in net.parameters()) weight.sub_(weight.grad! * 0.1).grad!.zero_();
}
Console.WriteLine($"output {net.call(ones(1, 2)).sum().ToSingle():F6}");

class Net : Module<Tensor, Tensor>
{
    readonly Linear body = Linear(2, 2), head;

    public Net() : base("net")
    {
        RegisterComponents();
        head = Linear(2, 2);
    }

    public override Tensor forward(Tensor x) => head.call(body.call(x));
}
