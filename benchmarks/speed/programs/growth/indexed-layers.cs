using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(0);
var n = int.Parse(args[0]);
var model = new Net(n);
var optimizer = optim.Adam(model.parameters(), 1e-3);
for (var step = 0; step < 5; step++)
{
    using var scope = NewDisposeScope();
    model.zero_grad();
    model.call(randn(16, 8)).square().mean().backward();
    optimizer.step();
}

class Net : Module<Tensor, Tensor>
{
    readonly ModuleList<Module<Tensor, Tensor>> layers = [];

    public Net(int n) : base("net")
    {
        for (var i = 0; i < n; i++) layers.Add(Linear(8, 8));
        RegisterComponents();
    }

    public override Tensor forward(Tensor x)
    {
        for (var i = 0; i < layers.Count; i++) x = x + 0.01 * layers[i].call(x);
        return x;
    }
}
