using TorchSharp;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(0);
var n = int.Parse(args[0]);
var model = Sequential(Enumerable.Range(0, n).Select(_ => (Module<Tensor, Tensor>)Linear(8, 8)).ToArray());
var optimizer = optim.Adam(model.parameters(), 1e-3);
for (var step = 0; step < 5; step++)
{
    using var scope = NewDisposeScope();
    model.zero_grad();
    model.call(randn(16, 8)).square().mean().backward();
    optimizer.step();
}
