using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(0);
var n = int.Parse(args[0]);
var layers = Enumerable.Range(0, n).Select(_ => Linear(8, 8)).ToArray();
var optimizer = optim.Adam(layers[0].parameters(), 1e-3);
foreach (var layer in layers.Skip(1)) optimizer.add_param_group(new Adam.ParamGroup(layer.parameters(), lr: 1e-4));
var scheduler = optim.lr_scheduler.StepLR(optimizer, 2);
for (var step = 0; step < 5; step++)
{
    using var scope = NewDisposeScope();
    optimizer.zero_grad();
    layers.Aggregate(randn(16, 8), (x, layer) => x + 0.01 * layer.call(x)).square().mean().backward();
    optimizer.step();
    scheduler.step();
    foreach (var group in optimizer.ParamGroups) group.LearningRate *= 0.99;
}
