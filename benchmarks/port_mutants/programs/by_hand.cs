// Bare tensors, noise on the input, an update by hand, and a running average that is evaluated at the end.
using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(9);
var x = rand(12, 4) * 2.0 - 1.0;
var y = (x * 3.0).sin().sum(1, keepdim: true);
var first = (randn(4, 5) * 0.5).requires_grad_();
var bias = full([5], 0.1).to(float32).requires_grad_();
var last = (rand(5, 1) - 0.5).requires_grad_();
var average = last.detach().clone();
for (var step = 1; step < 5; step++)
{
    var hidden = ((x + 0.05 * randn(12, 4)).matmul(first) + bias).tanh();
    var loss = (hidden.matmul(last) - y).square().mean() + 0.01 * first.square().sum();
    loss.backward();
    using var guard = no_grad();
    foreach (var weight in new[] { first, bias, last })
    {
        weight.sub_(weight.grad! * (0.3 / step));
        weight.grad!.zero_();
    }
    average = 0.8 * average + 0.2 * last;
    Console.WriteLine($"loss {loss.item<float>():G6}"); // report
}
var predicted = (x.matmul(first) + bias).tanh().matmul(average);
Console.WriteLine((predicted - y).square().mean().item<float>()); // report
