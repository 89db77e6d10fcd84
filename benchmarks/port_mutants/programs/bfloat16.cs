// An autoencoder in half precision, which the original spells in another way.
using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(5);
var data = (randn(16, 6) * 1.5).to(bfloat16);
var encoder = Linear(6, 8).to(bfloat16);
var decoder = Linear(4, 6).to(bfloat16);
init.constant_(encoder.bias!, -0.25);
var weights = encoder.parameters().Concat(decoder.parameters()).ToList();
var optimizer = optim.SGD(weights, 0.1, momentum: 0.8);
for (var step = 0; step < 4; step++)
{
    var code = encoder.call(data);
    var (mean, spread) = (code[.., ..4], code[.., 4..].tanh());
    var sample = mean + randn_like(mean) * (spread * 0.5).exp();
    var divergence = (mean.square() + spread.exp() - spread).mean();
    var loss = functional.mse_loss(decoder.call(sample), data) + 0.3 * divergence;
    optimizer.zero_grad();
    loss.backward();
    nn.utils.clip_grad_norm_(weights, 0.8);
    optimizer.step();
    Console.WriteLine($"loss {loss.to(float32).item<float>():G6}"); // report
}
