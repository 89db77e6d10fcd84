using SharpCheck;
using TorchSharp;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(0);
var n = int.Parse(args[0]);
var gpus = Enumerable.Range(0, n).Select(index => device(DeviceType.CUDA, index)).ToArray();
var replicas = gpus.Select(gpu => Sequential(Linear(4, 5), Tanh(), Linear(5, 2)).to(gpu)).ToArray();
foreach (var replica in replicas.Skip(1)) replica.load_state_dict(replicas[0].state_dict());
Expect.Replicas(replicas);
var optimizers = replicas.Select(replica => optim.SGD(replica.parameters(), 0.1, momentum: 0.9)).ToArray();
for (var step = 0; step < 20; step++)
{
    using var scope = NewDisposeScope();
    var parts = randn(4 * n, 4).chunk(n);
    for (var d = 0; d < n; d++)
    {
        replicas[d].zero_grad();
        replicas[d].call(parts[d].to(gpus[d])).square().mean().backward();
    }
    var parameters = replicas.Select(replica => replica.parameters().ToArray()).ToArray();
    for (var at = 0; at < parameters[0].Length; at++)
    {
        var mean = stack(parameters.Select(own => own[at].grad!.to(gpus[0]))).mean([0]);
        foreach (var own in parameters) own[at].grad!.copy_(mean);
    }
    foreach (var optimizer in optimizers) optimizer.step();
}
