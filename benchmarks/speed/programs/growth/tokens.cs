using TorchSharp;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(0);
var n = int.Parse(args[0]);
var (embed, cell, head) = (Embedding(50, 32), GRUCell(32, 32), Linear(32, 50));
using var noGrad = no_grad();
var (token, state) = (zeros(1, int64), zeros(1, 32));
List<long> made = [];
for (var step = 0; step < n; step++)
{
    state = cell.call(embed.call(token), state);
    token = head.call(state).softmax(-1).multinomial(1).view(1);
    made.Add(token.item<long>());
}
Console.WriteLine(string.Join(" ", made));
