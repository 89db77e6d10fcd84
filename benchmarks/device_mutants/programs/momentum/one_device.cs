using SharpCheck;
using TorchSharp;
using static Job;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

var model = Start();
var optimizer = optim.SGD(model.parameters(), 0.1, momentum: 0.9);
for (var step = 1; step <= Steps; step++)
{
    var (x, y) = Batch(step, 12);
    model.zero_grad();
    functional.mse_loss(model.call(x), y).backward();
    optimizer.step();
}
Show(model);
