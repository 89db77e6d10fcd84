// A mixer in half precision, which the original spells in another way.
using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(12);
var across = Linear(6, 6).to(bfloat16);
var norm = LayerNorm(8).to(bfloat16);
var widen = Linear(8, 16).to(bfloat16);
var head = Linear(16, 4).to(bfloat16);
using var guard = no_grad();
var x = (randn(2, 6, 8) * 1.5).to(bfloat16);
x = x + 0.5 * across.call(x.transpose(1, 2)).transpose(1, 2);
x = norm.call(x);
x = functional.silu(widen.call(x));
var logits = head.call(x.mean([1]));
var chances = (logits.to(float32) * 3.0).softmax(1);
Console.WriteLine(string.Join(" ", chances.data<float>()));
