// Two heads take turns. model.zero_grad() sets the grads to None, so Adam skips the idle one.
using TorchSharp;
using static TorchSharp.torch;

manual_seed(0);
var heads = new[] { nn.Linear(4, 1), nn.Linear(4, 1) };
var model = nn.Sequential(("left", heads[0]), ("right", heads[1]));
var optimizer = optim.Adam(model.parameters(), lr: 0.1);
for (var step = 0; step < 4; step++)
{
    model.zero_grad();
    heads[step % 2].call(randn(8, 4)).square().mean().backward();
    optimizer.step();
    Console.WriteLine($"step {step + 1}: left bias {heads[0].bias!.item<float>():F4}");
}
