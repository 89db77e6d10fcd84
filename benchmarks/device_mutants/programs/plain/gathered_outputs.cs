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
for (var step = 1; step <= Steps; step++) // as on one device
{
    var (x, y) = Batch(step, 11); // as on one device
    var xs = x.chunk(N);
    var outputs = new Tensor[N];
    for (var d = 0; d < N; d++) outputs[d] = replicas[d].call(xs[d].to(gpus[d])).to(gpus[0]);
    foreach (var replica in replicas) replica.zero_grad(); // as on one device
    functional.mse_loss(cat(outputs), y.to(gpus[0])).backward(); // as on one device
    using var untracked = no_grad(); // as on one device
    foreach (var (name, _) in model.named_parameters())
    {
        var sum = replicas[0].get_parameter(name)!.grad!.clone();
        for (var d = 1; d < N; d++) sum.add_(replicas[d].get_parameter(name)!.grad!.to(gpus[0]));
        for (var d = 0; d < N; d++) replicas[d].get_parameter(name)!.sub_(sum.to(gpus[d]) * 0.1); // as on one device
    }
}
Show(replicas); // as on one device
