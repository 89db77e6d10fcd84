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
    for (var d = 0; d < N; d++)
    {
        var rows = arange(d, 12, N);
        replicas[d].zero_grad(); // as on one device
        functional.mse_loss(replicas[d].call(x[rows].to(gpus[d])), y[rows].to(gpus[d])).backward(); // as on one device
        optimizers[d].step(); // as on one device
    }
    using var untracked = no_grad(); // as on one device
    foreach (var (name, _) in model.named_parameters())
    {
        var mean = stack(replicas.Select(replica => replica.get_parameter(name)!.cpu())).mean([0]);
        foreach (var replica in replicas) replica.get_parameter(name)!.copy_(mean);
    }
}
Show(replicas); // as on one device
