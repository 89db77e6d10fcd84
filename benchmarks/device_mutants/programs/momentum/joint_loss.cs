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
var optimizer = optim.SGD(replicas.SelectMany(replica => replica.parameters()), 0.1, momentum: 0.9); // as on one device
for (var step = 1; step <= Steps; step++) // as on one device
{
    var (x, y) = Batch(step, 12); // as on one device
    var (xs, ys) = (x.split(12 / N), y.split(12 / N));
    var losses = new List<Tensor>();
    foreach (var replica in replicas) replica.zero_grad(); // as on one device
    for (var d = 0; d < N; d++) losses.Add(functional.mse_loss(replicas[d].call(xs[d].to(gpus[d])), ys[d].to(gpus[d])).cpu());
    stack(losses).mean().backward();
    foreach (var (name, _) in model.named_parameters())
    {
        var sum = stack(replicas.Select(replica => replica.get_parameter(name)!.grad!.cpu())).sum([0]);
        for (var d = 0; d < N; d++) replicas[d].get_parameter(name)!.grad!.copy_(sum);
    }
    optimizer.step(); // as on one device
}
Show(replicas); // as on one device
