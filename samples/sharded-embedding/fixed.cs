// A table is split by column. Its grads add up over N losses, so its rate is divided by N.
using SharpCheck;
using TorchSharp;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(0);
const int N = 8;
const double Rate = 0.1;
var gpus = Enumerable.Range(0, N).Select(index => device(DeviceType.CUDA, index)).ToArray();
var (table, dense) = (randn(10, N), Linear(N, 32, hasBias: false));
var shards = gpus.Select((gpu, d) => Parameter(table.narrow(1, d, 1).to(gpu))).ToArray();
var replicas = gpus.Select(gpu => Linear(N, 32, hasBias: false).to(gpu)).ToArray();
foreach (var replica in replicas)
{
    replica.load_state_dict(dense.state_dict());
}
Expect.Shards(shards, dim: 1);
Expect.Replicas(replicas);
var shardOptimizers = shards.Select(shard => optim.SGD([shard], Rate / N)).ToArray();
var denseOptimizers = replicas.Select(replica => optim.SGD(replica.parameters(), Rate)).ToArray();

for (var step = 1; step <= 2; step++)
{
    // One sample for each GPU. Each shard looks up its column for all of them.
    var (ids, targets) = (randint(10, [N]), randn(N, 32));
    var columns = shards.Select(shard => shard.index_select(0, ids.to(shard.device))).ToArray();
    var rowGrads = new List<Tensor>();
    for (var d = 0; d < N; d++)
    {
        var row = cat(columns.Select(column => column.detach().narrow(0, d, 1).to(gpus[d])).ToList(), 1).requires_grad_();
        replicas[d].zero_grad();
        functional.mse_loss(replicas[d].call(row).relu(), targets.narrow(0, d, 1).to(gpus[d])).backward();
        rowGrads.Add(row.grad!);
    }

    // The dense layer's grads are averaged. A shard gets its own column of every sample's grad, with no reduction.
    var mean = stack(replicas.Select(replica => replica.weight!.grad!.to(gpus[0]))).mean([0]);
    for (var d = 0; d < N; d++)
    {
        replicas[d].weight!.grad!.copy_(mean);
        shards[d].grad = null;
        columns[d].backward([cat(rowGrads.Select(grad => grad.narrow(1, d, 1).to(gpus[d])).ToList(), 0)]);
    }
    Array.ForEach(denseOptimizers, optimizer => optimizer.step());
    Array.ForEach(shardOptimizers, optimizer => optimizer.step());
}
