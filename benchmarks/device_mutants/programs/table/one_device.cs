using SharpCheck;
using TorchSharp;
using static Job;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

var table = Parameter(Table());
var optimizer = optim.SGD([table], 0.5);
for (var step = 1; step <= Steps; step++)
{
    var (ids, y) = Lookups(step);
    table.grad = null;
    functional.mse_loss(table.index_select(0, ids), y).backward();
    optimizer.step();
}
Show([table]);
