using SharpCheck;
using TorchSharp;
using static Job;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

var model = Start();
var optimizer = optim.Adam(model.parameters(), 0.02);
for (var step = 1; step <= Steps; step++)
{
    var (x, y) = Batch(step, 12);
    model.zero_grad();
    functional.mse_loss(model.call(x), y).backward();
    nn.utils.clip_grad_norm_(model.parameters(), 0.5);
    optimizer.ParamGroups.First().LearningRate = 0.02 / step;
    optimizer.step();
}
Show(model);
