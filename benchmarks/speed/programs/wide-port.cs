// Benchmark: 20 million parameters under Adam, at a width of 1,581. args[0] is the width, so that 1 gives an empty run.
using TorchSharp;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

var width = int.Parse(args[0]);
manual_seed(103);
var model = Sequential(Enumerable.Range(0, 8).SelectMany(_ => new Module<Tensor, Tensor>[] { Linear(width, width), Tanh() }));
var optimizer = optim.Adam(model.parameters(), lr: 1e-4);

for (var step = 0; step < 4; step++)
{
    using var scope = NewDisposeScope();
    optimizer.zero_grad();
    model.call(randn(8, width)).square().mean().backward();
    optimizer.step();
}
