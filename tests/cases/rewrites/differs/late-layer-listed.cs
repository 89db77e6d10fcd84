using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(0);
var net = new Net();
var optimizer = optim.SGD(net.parameters().ToList(), 0.1);
for (var step = 0; step < 3; step++)
{
    optimizer.zero_grad();
    net.call(ones(3, 2)).square().mean().backward();
    optimizer.step();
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
