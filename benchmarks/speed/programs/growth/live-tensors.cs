using TorchSharp;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(0);
var n = int.Parse(args[0]);
var memory = Enumerable.Range(0, n).Select(_ => randn(200)).ToList();
var total = zeros(200);
foreach (var state in memory)
{
    using var scope = NewDisposeScope();
    total.add_(outer(state, state).mean([0]));
}
