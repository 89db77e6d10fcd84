using SharpCheck;
using TorchSharp;
using static Job;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

const int N = 3; // as on one device
var gpus = Gpus(N); // as on one device
var model = Start(); // as on one device
var replicas = gpus.Select(gpu => Build().to(gpu)).ToArray(); // as on one device
foreach (var replica in replicas) replica.load_state_dict(model.state_dict());
Expect.Replicas(replicas); // as on one device
var optimizers = replicas.Select((replica, d) => optim.SGD(replica.parameters(), 0.1, momentum: 0.9)).ToArray(); // as on one device
for (var step = 1; step <= Steps; step++) // as on one device
{
    var (x, y) = Batch(step, 12); // as on one device
    var (xs, ys) = (x.chunk(N), y.chunk(N));
    for (var d = 0; d < N; d++)
    {
        replicas[d].zero_grad(); // as on one device
        functional.mse_loss(replicas[d].call(xs[d].to(gpus[d])), ys[d].to(gpus[d])).backward(); // as on one device
    }
    foreach (var (name, _) in model.named_parameters())
    {
        var grads = replicas.Select(replica => replica.get_parameter(name)!.grad!).ToList();
        var mean = stack(grads.Select(grad => grad.to(gpus[0]))).mean([0]);
        foreach (var grad in grads) grad.copy_(mean);
    }
    foreach (var optimizer in optimizers) optimizer.step(); // as on one device
}
Show(replicas); // as on one device
