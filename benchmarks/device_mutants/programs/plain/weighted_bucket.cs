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
var optimizers = replicas.Select((replica, d) => optim.SGD(replica.parameters(), 0.1)).ToArray(); // as on one device
var sizes = model.parameters().Select(parameter => parameter.numel()).ToArray(); // as on one device
for (var step = 1; step <= Steps; step++) // as on one device
{
    var (x, y) = Batch(step, 11); // as on one device
    var (xs, ys) = (x.tensor_split(N), y.tensor_split(N));
    var bucket = zeros(sizes.Sum());
    for (var d = 0; d < N; d++)
    {
        replicas[d].zero_grad(); // as on one device
        functional.mse_loss(replicas[d].call(xs[d].to(gpus[d])), ys[d].to(gpus[d])).backward(); // as on one device
        var flat = cat(replicas[d].parameters().Select(parameter => parameter.grad!.flatten()).ToList()).cpu();
        bucket.add_(flat * (xs[d].shape[0] / 11.0));
    }
    for (var d = 0; d < N; d++)
    {
        foreach (var (parameter, part) in replicas[d].parameters().Zip(bucket.split(sizes))) parameter.grad!.copy_(part.view_as(parameter));
        optimizers[d].step(); // as on one device
    }
}
Show(replicas); // as on one device
