// With each `dynamic` made a `var`, this program makes the same calls.
using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(1);
dynamic width = 3;
dynamic x = randn(4, width);
dynamic net = new Net(width);
dynamic optimizer = optim.SGD(net.parameters(), momentum: 0.5, learningRate: 0.1);
dynamic scheduler = optim.lr_scheduler.StepLR(optimizer, 1, 0.5);
dynamic hook = net.register_forward_hook((Func<Module<Tensor, Tensor>, Tensor, Tensor, Tensor>)((_, _, y) => y * 2));
for (var step = 0; step < 3; step++)
{
    using dynamic scope = NewDisposeScope();
    net.zero_grad();
    dynamic loss = (net.call(x) - 1).square().mean();
    loss += 0.5 * net.forward(-x).abs().sum();
    loss.backward();
    optimizer.step();
    scheduler.step();
    Console.WriteLine($"{loss.item<float>()} {(float)loss} {loss.requires_grad} {loss.shape.Length}");
}
hook.remove();
using (dynamic off = no_grad())
{
    net.layer.weight[0, 1] = 2f;
    net.layer.bias = Parameter(ones(2));
    Console.WriteLine(net.call(x).requires_grad);
}
x[0] = x[1] % 2;
x[1] *= 2;
x.requires_grad = true;
Console.WriteLine(x.view(2, width, -1)[0].sum(1).ToString(TorchSharp.TensorStringStyle.Numpy));
Console.WriteLine(cat(new Tensor[] { x, x }, dim: width - 2).max(1).Item1.size(0));
dynamic loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(arange(6)), 4);
foreach (dynamic batch in loader)
{
    foreach (dynamic number in batch[0].data<long>()) Console.Write(number);
}
dynamic layers = new ModuleList<Module<Tensor, Tensor>>();
layers.Add(ReLU());
Console.WriteLine(layers[0].call(x).device);
try { x.view(width, 5); } catch (Exception error) { Console.WriteLine(error.GetType().Name); }
Parallel.For(0, 4, each => x.add(each));

// Each of these differs.
dynamic other = Linear(width, 1);
other.call(x).sum().backward();
_ = (x + 1, x * 2, optim.RAdam(other.parameters())).Item3
    .step();
try { net.state_dict()["layer.bias"].add_(1); } catch (Exception) { }
_ = x.abs() + where(x > 0, 1.0, 0.0);
x.detach().sum(0);

class Net : Module<Tensor, Tensor>
{
    public readonly Linear layer;

    public Net(int width) : base("net")
    {
        layer = Linear(width, 2);
        RegisterComponents();
    }

    public override Tensor forward(Tensor input)
    {
        dynamic hidden = layer.call(input);
        return functional.dropout(hidden.tanh(), 0.25, training: training);
    }
}
