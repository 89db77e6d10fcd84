// Recorded on 0.101.4, which leaves the gradients behind, and on 0.105.2.
using TorchSharp;
using static TorchSharp.torch;

manual_seed(0);
var model = nn.Sequential(nn.Linear(3, 2), nn.Tanh());
var input = randn(4, 3);
foreach (var index in new[] { 0, 1 })
{
    var gpu = device(DeviceType.CUDA, index);
    model.to(gpu);
    model.call(input.to(gpu)).sum().backward();
}
