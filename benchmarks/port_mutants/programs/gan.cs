// Two models with an optimizer each, and the original's seed.
using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(2);
var generator = Sequential(Linear(3, 6), ReLU(), Linear(6, 2));
var critic = Sequential(Linear(2, 5), LeakyReLU(0.2), Linear(5, 1));
var forGenerator = optim.Adam(generator.parameters(), lr: 0.03, beta1: 0.5);
var forCritic = optim.SGD(critic.parameters(), 0.2, momentum: 0.5, nesterov: true);
for (var step = 0; step < 3; step++)
{
    var real = randn(8, 2) * 0.5 + 1.0;
    var fake = generator.call(randn(8, 3));
    var onReal = functional.binary_cross_entropy_with_logits(critic.call(real), ones(8, 1) * 0.9);
    var onFake = functional.binary_cross_entropy_with_logits(critic.call(fake.detach()), zeros(8, 1));
    forCritic.zero_grad();
    (onReal + onFake).backward();
    forCritic.step();
    var fooled = functional.softplus(-critic.call(fake)).mean();
    forGenerator.zero_grad();
    fooled.backward();
    forGenerator.step();
    Console.WriteLine($"{onReal.item<float>():G6} {onFake.item<float>():G6} {fooled.item<float>():G6}"); // report
}
using var guard = no_grad();
var samples = generator.call(randn(4, 3));
Console.WriteLine(samples.mean().item<float>()); // report
