using TorchSharp;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(0);
var n = int.Parse(args[0]);
var models = Enumerable.Range(0, n).Select(_ => Linear(4, 1)).ToList();
var optimizers = models.Select(model => optim.SGD(model.parameters(), 0.1)).ToList();
for (var step = 0; step < 2; step++)
{
    foreach (var (model, optimizer) in models.Zip(optimizers))
    {
        using var scope = NewDisposeScope();
        model.train();
        optimizer.zero_grad();
        model.call(randn(8, 4)).square().mean().backward();
        optimizer.step();
    }
}
