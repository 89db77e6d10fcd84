// Denoises with guidance, in two passes a step. The original makes one pass on a doubled batch.
using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(8);
var labels = Embedding(3, 4);
var first = Linear(10, 12);
var last = Linear(12, 5);
using var guard = no_grad();
var betas = linspace(0.05, 0.3, 4);
var kept = (1.0 - betas).cumprod(0);
var x = randn(2, 5);
for (var t = 3; t >= 0; t--)
{
    var free = Noise(x, t, 0);
    var guided = Noise(x, t, 2);
    var noise = free + 2.5 * (guided - free);
    x = x - betas[t] / (1.0 - kept[t]).sqrt() * noise;
    x = x / (1.0 - betas[t]).sqrt();
    x = x + betas[t].sqrt() * randn_like(x) * 0.5;
}
var picture = (x * 0.2 + 0.5).clamp(0.0, 1.0);
Console.WriteLine(picture.ToString(TensorStringStyle.Numpy));

Tensor Noise(Tensor noisy, int t, long label)
{
    var time = full([2, 1], t / 4.0);
    var given = cat([noisy, time, labels.call(tensor(new[] { label, label }))], 1);
    var hidden = functional.gelu(first.call(given));
    return last.call(hidden);
}
