using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(0);
dynamic config = new System.Dynamic.ExpandoObject();
config.Width = 4;
var net = Linear(config.Width, 1);
var optimizer = optim.RAdam(net.parameters(), 0.01);
for (var step = 0; step < 10; step++)
{
    net.zero_grad();
    net.call(ones(3, 4)).square().mean().backward();
    optimizer.step();
}
Console.WriteLine($"output {net.call(ones(1, 4)).sum().ToSingle():F6}");
