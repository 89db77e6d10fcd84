using SharpCheck;
using TorchSharp;
using static Job;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

const int N = 3; // as on one device
var gpus = Gpus(N); // as on one device
var shards = Table().chunk(N, 1).Zip(gpus, (part, gpu) => Parameter(part.to(gpu))).ToArray(); // as on one device
Expect.Shards(shards, rate: 0.5); // as on one device
var optimizers = shards.Select((shard, d) => optim.SGD([shard], 0.5)).ToArray(); // as on one device
for (var step = 1; step <= Steps; step++) // as on one device
{
    var (ids, y) = Lookups(step); // as on one device
    foreach (var shard in shards) shard.grad = null; // as on one device
    for (var d = 0; d < N; d++)
    {
        var own = ids.chunk(N)[d];
        var rows = cat(shards.Select(shard => shard.index_select(0, own.to(shard.device)).to(gpus[d])).ToList(), 1); // as on one device
        functional.mse_loss(rows, y.chunk(N)[d].to(gpus[d])).backward(); // as on one device
    }
    foreach (var shard in shards) shard.grad!.div_(N);
    foreach (var optimizer in optimizers) optimizer.step(); // as on one device
}
Show([cat(shards.Select(shard => shard.cpu()).ToList(), 1)]); // as on one device
