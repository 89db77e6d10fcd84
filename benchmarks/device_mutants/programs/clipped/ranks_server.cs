using SharpCheck;
using TorchSharp;
using static Job;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

var (d, N) = (Distributed.Rank, Distributed.WorldSize); // as on one device
var gpu = Gpus(N)[d]; // as on one device
manual_seed(d); // as on one device
var model = Build().to(gpu); // as on one device
var parameters = model.parameters().ToArray(); // as on one device
using (no_grad()) foreach (var parameter in parameters) Distributed.Broadcast(parameter);
var optimizer = optim.Adam(parameters, 0.02); // as on one device
for (var step = 1; step <= Steps; step++) // as on one device
{
    var (x, y) = Batch(step, 12); // as on one device
    model.zero_grad();
    functional.mse_loss(model.call(x.narrow(0, d * 6, 6).to(gpu)), y.narrow(0, d * 6, 6).to(gpu)).backward(); // as on one device
    foreach (var parameter in parameters)
    {
        var grads = Distributed.AllGather(parameter.grad!);
        parameter.grad!.copy_(stack(grads).mean([0]));
    }
    if (d == 0) // as on one device
    {
        nn.utils.clip_grad_norm_(parameters, 0.5); // as on one device
        optimizer.ParamGroups.First().LearningRate = 0.02 / step; // as on one device
        optimizer.step(); // as on one device
    }
    using (no_grad()) foreach (var parameter in parameters) Distributed.Broadcast(parameter);
}
Show(model); // as on one device
