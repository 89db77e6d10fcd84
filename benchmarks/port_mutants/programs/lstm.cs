// A recurrent model on windows of a text, with clipping and an initialisation of its own.
using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(4);
var text = arange(60) * 5 % 7;
var embedding = Embedding(7, 4);
var lstm = LSTM(4, 6, batchFirst: true);
var head = Linear(6, 7);
init.uniform_(embedding.weight!, -0.5, 0.5);
init.xavier_uniform_(head.weight!, gain: 1.5);
init.zeros_(head.bias!);
var weights = embedding.parameters().Concat(lstm.parameters()).Concat(head.parameters()).ToList();
var optimizer = optim.RMSProp(weights, lr: 0.02, alpha: 0.9);
for (var step = 0; step < 4; step++)
{
    var starts = randint(0, 50, [4]);
    var windows = stack(starts.data<long>().Select(at => text.narrow(0, at, 6)).ToArray());
    var (states, _, _) = lstm.call(embedding.call(windows[.., ..5]), null);
    var loss = functional.cross_entropy(head.call(states).flatten(0, 1), windows[.., 1..].flatten());
    optimizer.zero_grad();
    loss.backward();
    nn.utils.clip_grad_norm_(weights, 0.15);
    optimizer.step();
    Console.WriteLine($"perplexity {loss.exp().item<float>():G6}"); // report
}
