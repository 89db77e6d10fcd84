using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(0);
var n = int.Parse(args[0]);
var model = new Net(n);
using (no_grad())
{
    for (var i = 0; i < n; i++) model.get_parameter($"heads.h{i}.bias")!.zero_();
}
for (var step = 0; step < 3; step++)
{
    using var scope = NewDisposeScope();
    model.call(randn(16, 8)).square().mean().backward();
}

class Net : Module<Tensor, Tensor>
{
    readonly ModuleDict<Linear> heads = new();
    readonly ParameterList gains = [];
    readonly Sequential trunk = Sequential();

    public Net(int n) : base("net")
    {
        for (var i = 0; i < n; i++)
        {
            heads.Add($"h{i}", Linear(8, 8));
            gains.Add(Parameter(full(8, 0.01f)));
            trunk.append($"t{i}", Tanh());
            register_buffer($"mask{i}", ones(8));
        }
        RegisterComponents();
    }

    public override Tensor forward(Tensor x)
    {
        for (var i = 0; i < gains.Count; i++)
        {
            x = x + gains[i] * functional.dropout(heads[$"h{i}"].call(x), 0.1, training) * get_buffer($"mask{i}")!;
        }
        return trunk.call(x);
    }
}
