using SharpCheck;
using TorchSharp;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(0);
var model = Sequential(Linear(4, 5), Tanh(), Linear(5, 2));
var optimizer = optim.SGD(model.parameters(), 0.1, momentum: 0.9);
for (var step = 0; step < 20; step++)
{
    using var scope = NewDisposeScope();
    model.zero_grad();
    model.call(randn(4 * Distributed.WorldSize, 4).narrow(0, 4 * Distributed.Rank, 4)).square().mean().backward();
    foreach (var parameter in model.parameters()) Distributed.AllReduce(parameter.grad!, ReduceOp.Average);
    optimizer.step();
}
