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
var optimizers = replicas.Select((replica, d) => optim.Adam(replica.parameters(), 0.02)).ToArray(); // as on one device
var schedulers = optimizers.Select(optimizer => optim.lr_scheduler.LambdaLR(optimizer, done => 1.0 / (done + 1))).ToArray(); // as on one device
for (var step = 1; step <= Steps; step++) // as on one device
{
    var (x, y) = Batch(step, 12); // as on one device
    var (xs, ys) = (x.chunk(2 * N), y.chunk(2 * N));
    for (var d = 0; d < N; d++)
    {
        replicas[d].zero_grad(); // as on one device
        for (var part = 2 * d; part < 2 * d + 2; part++) (functional.mse_loss(replicas[d].call(xs[part].to(gpus[d])), ys[part].to(gpus[d])) / 2).backward(); // as on one device
    }
    foreach (var (name, _) in model.named_parameters())
    {
        var first = replicas[0].get_parameter(name)!.grad!;
        for (var d = 1; d < N; d++) first.add_(replicas[d].get_parameter(name)!.grad!.to(gpus[0]));
        first.div_(N);
        for (var d = 1; d < N; d++) replicas[d].get_parameter(name)!.grad!.copy_(first);
    }
    for (var d = 0; d < N; d++)
    {
        nn.utils.clip_grad_norm_(replicas[d].parameters(), 0.5); // as on one device
        optimizers[d].step(); // as on one device
        schedulers[d].step(); // as on one device
    }
}
Show(replicas); // as on one device
