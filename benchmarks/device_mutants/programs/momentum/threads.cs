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
    Parallel.For(0, N, d => // as on one device
    {
        replicas[d].train();
        replicas[d].zero_grad(); // as on one device
        var loss = functional.mse_loss(replicas[d].call(x.chunk(N)[d].to(gpus[d])), y.chunk(N)[d].to(gpus[d])); // as on one device
        (loss / N).backward();
    });
    var sums = model.parameters().Select(parameter => zeros_like(parameter).detach()).ToArray();
    foreach (var replica in replicas)
    {
        foreach (var (sum, parameter) in sums.Zip(replica.parameters())) sum.add_(parameter.grad!.cpu());
    }
    Parallel.For(0, N, d => // as on one device
    {
        foreach (var (sum, parameter) in sums.Zip(replicas[d].parameters())) parameter.grad!.copy_(sum);
        optimizers[d].step(); // as on one device
    });
    replicas[0].eval(); // as on one device
    using (no_grad()) replicas[0].call(x.to(gpus[0])); // as on one device
}
Show(replicas); // as on one device
