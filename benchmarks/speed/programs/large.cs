// Benchmark: 100 million parameters under Adam. args[0] is the width of the layers, so that 1 gives an empty run.
using TorchSharp;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

var width = int.Parse(args[0]);
manual_seed(102);
var model = Sequential(Enumerable.Range(0, 24).SelectMany(_ => new Module<Tensor, Tensor>[] { Linear(width, width), ReLU() }));
var optimizer = optim.Adam(model.parameters(), lr: 1e-4);

for (var step = 0; step < 3; step++)
{
    using var scope = NewDisposeScope();
    optimizer.zero_grad();
    model.call(randn(8, width)).square().mean().backward();
    optimizer.step();
}
