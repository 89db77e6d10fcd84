// Run with --ranks 2. The optimizer writes with copy_(), which keeps the hook that averages a parameter's grad.
using SharpCheck;
using TorchSharp;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

var gpu = device($"cuda:{Distributed.LocalRank}");
manual_seed(Distributed.Rank);
var model = Distributed.DataParallel(Sequential(Linear(4, 8), Tanh(), Linear(8, 1)).to(gpu));

for (var step = 1; step <= 3; step++)
{
    var x = randn(16, 4).to(gpu);
    var loss = functional.mse_loss(model.call(x), x.sum(dim: 1, keepdim: true));
    model.zero_grad();
    loss.backward();
    Descend(model, rate: 0.1);
}

static void Descend(Module model, double rate)
{
    using var _ = no_grad();
    foreach (var parameter in model.parameters())
    {
        parameter.copy_(parameter - rate * parameter.grad!);
    }
}
