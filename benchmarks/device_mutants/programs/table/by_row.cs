using SharpCheck;
using TorchSharp;
using static Job;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

const int N = 3; // as on one device
var gpus = Gpus(N); // as on one device
var shards = Table().chunk(N).Zip(gpus, (part, gpu) => Parameter(part.to(gpu))).ToArray(); // as on one device
Expect.Shards(shards, dim: 0, rate: 0.5); // as on one device
var optimizers = shards.Select((shard, d) => optim.SGD([shard], 0.5)).ToArray(); // as on one device
for (var step = 1; step <= Steps; step++) // as on one device
{
    var (ids, y) = Lookups(step); // as on one device
    var rows = zeros(18, 6, device: gpus[0]); // as on one device
    for (var d = 0; d < N; d++)
    {
        shards[d].grad = null; // as on one device
        var local = ids.to(gpus[d]) - d * 4;
        var isOwn = local.ge(0).logical_and(local.lt(4));
        var part = shards[d].index_select(0, local.clamp(0, 3)) * isOwn.unsqueeze(1);
        rows = rows + part.to(gpus[0]);
    }
    functional.mse_loss(rows, y.to(gpus[0])).backward(); // as on one device
    foreach (var optimizer in optimizers) optimizer.step(); // as on one device
}
Show([cat(shards.Select(shard => shard.cpu()).ToList())]); // as on one device
