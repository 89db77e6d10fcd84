// A module that moves its own weights, and forgets their grads.
using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;

var model = new Affine(4);
foreach (var gpu in new[] { device("cuda:0"), device("cuda:1") })
{
    model.to(gpu);
    var optimizer = optim.SGD(model.parameters(), 0.1);
    model.call(ones(8, 4, device: gpu)).square().mean().backward();
    optimizer.step();
    model.to(CPU);
}

class Affine : nn.Module<Tensor, Tensor>
{
    Parameter scale, shift;

    public Affine(int size) : base(nameof(Affine))
    {
        (scale, shift) = (nn.Parameter(ones(size)), nn.Parameter(zeros(size)));
        RegisterComponents();
    }

    public override Tensor forward(Tensor x) => x * scale + shift;

    protected override nn.Module _to(DeviceType type, int index, bool non_blocking)
    {
        var target = new Device(type, index);
        ConditionallyRegisterParameter(nameof(scale), scale = Moved(scale, target));
        ConditionallyRegisterParameter(nameof(shift), shift = Moved(shift, target));
        return this;
    }

    static Parameter Moved(Parameter old, Device target)
    {
        var moved = nn.Parameter(old.detach().to(target));
        moved.grad = old.grad;
        return moved;
    }
}
