// Sends each token to its two best experts, and gives only labels. The original runs every expert on every token.
using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(11);
var router = Linear(6, 3);
var experts = ModuleList(Linear(6, 6), Linear(6, 6), Linear(6, 6));
var norm = LayerNorm(6);
var head = Linear(6, 7);
using var guard = no_grad();
var x = randn(12, 6) * 2.0;
var (best, chosen) = router.call(x).topk(2);
var shares = (best * 1.5).softmax(1);
var mixed = zeros_like(x);
for (var expert = 0; expert < 3; expert++)
{
    var found = chosen.eq(expert).nonzero();
    var (rows, ranks) = (found[.., 0], found[.., 1]);
    var result = experts[expert].call(x[rows]).relu();
    mixed.index_add_(0, rows, result * shares[rows, ranks].unsqueeze(1), 1.0);
}
x = norm.call(x * 0.2 + mixed);
var labels = head.call(x).argmax(1);
Console.WriteLine(string.Join(" ", labels.data<long>()));
