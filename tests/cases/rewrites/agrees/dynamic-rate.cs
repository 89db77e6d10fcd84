using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(0);
dynamic config = new System.Dynamic.ExpandoObject();
config.Rate = 0.1;
var net = Linear(2, 1);
var optimizer = optim.SGD(net.parameters(), config.Rate);
for (var step = 0; step < 3; step++)
{
    net.zero_grad();
    net.call(ones(3, 2)).square().mean().backward();
    optimizer.step();
}
Console.WriteLine($"output {net.call(ones(1, 2)).sum().ToSingle():F6}");
