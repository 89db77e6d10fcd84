using TorchSharp;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(0);
var inputs = randn(32, 32, device: CUDA);
var model = Sequential(Linear(32, 32), Tanh()).to(CUDA);
var optimizer = optim.Adam(model.parameters(), 0.01);
for (var step = 0; step < 5; step++)
{
    optimizer.zero_grad();
    model.call(inputs).t().square().mean().backward();
    optimizer.step();
}
init.xavier_normal_(empty(40, 40));
