using TorchSharp;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(0);
var n = int.Parse(args[0]);
var leaves = Enumerable.Range(0, n).Select(_ => randn(4).requires_grad_()).ToList();
for (var i = 0; i < n / 10; i++)
{
    using var scope = NewDisposeScope();
    leaves[i].square().sum().backward();
}
