using SharpCheck;
using TorchSharp;
using static Job;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

var (d, N) = (Distributed.Rank, Distributed.WorldSize); // as on one device
var gpu = Gpus(N)[d]; // as on one device
var shard = Parameter(Table().chunk(N)[d].to(gpu)); // as on one device
Expect.Shards([shard], dim: 0, rate: 0.5); // as on one device
var optimizer = optim.SGD([shard], 0.5); // as on one device
for (var step = 1; step <= Steps; step++) // as on one device
{
    var (ids, y) = Lookups(step); // as on one device
    shard.grad = null; // as on one device
    var local = ids.to(gpu) - d * 6;
    var isOwn = local.ge(0).logical_and(local.lt(6));
    var part = shard.index_select(0, local.clamp(0, 5)) * isOwn.unsqueeze(1);
    var whole = part.detach().clone(); // as on one device
    Distributed.AllReduce(whole);
    var rows = whole.chunk(N)[d].clone().requires_grad_(); // as on one device
    functional.mse_loss(rows, y.chunk(N)[d].to(gpu)).backward(); // as on one device
    part.backward([cat(Distributed.AllGather(rows.grad!)) / N]);
    optimizer.step(); // as on one device
}
Show([cat(Distributed.AllGather(shard.detach()))]); // as on one device
