using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(0);
var net = new Net();
var optimizer = optim.SGD(net.parameters().Where(p => p.requires_grad), 0.1);
for (var step = 0; step < 3; step++)
{
    net.zero_grad();
    net.call(tensor(new long[] { 0, 1 })).square().mean().backward();
    optimizer.step();
}
Console.WriteLine($"output {net.call(tensor(new long[] { 0, 1 })).sum().ToSingle():F6}");

class Net : Module<Tensor, Tensor>
{
    readonly Embedding words = Embedding(5, 3);
    readonly Linear head = Linear(3, 5, hasBias: false);

    public Net() : base("net")
    {
        head.weight = words.weight!;
        RegisterComponents();
    }

    public override Tensor forward(Tensor x) => head.call(words.call(x));
}
