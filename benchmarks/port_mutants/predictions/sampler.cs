// Samples from a recurrent model, among the best few. The original masks the others, and the port gathers.
using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(7);
var embed = Embedding(24, 8);
var cell = GRUCell(8, 10);
var head = Linear(10, 24);
using var guard = no_grad();
var token = tensor(new long[] { 2, 9 });
var state = zeros(2, 10);
var used = zeros(2, 24);
var text = new List<Tensor>();
for (var step = 0; step < 6; step++)
{
    state = cell.call(embed.call(token), state);
    var logits = head.call(state) * 3.0;
    logits = logits - 0.6 * used;
    var (best, places) = (logits / 0.8).topk(5);
    var choice = multinomial(best.softmax(1), 1);
    token = places.gather(1, choice).squeeze(1);
    used = used + functional.one_hot(token, 24);
    text.Add(token);
}
Console.WriteLine(string.Join(" ", stack(text, 1).data<long>()));
