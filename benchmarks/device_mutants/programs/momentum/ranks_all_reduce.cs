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
var optimizer = optim.SGD(parameters, 0.1, momentum: 0.9); // as on one device
for (var step = 1; step <= Steps; step++) // as on one device
{
    var (x, y) = Batch(step, 12); // as on one device
    model.train();
    model.zero_grad(); // as on one device
    var loss = functional.mse_loss(model.call(x.chunk(N)[d].to(gpu)), y.chunk(N)[d].to(gpu)); // as on one device
    loss.backward(); // as on one device
    foreach (var parameter in parameters)
    {
        Distributed.AllReduce(parameter.grad!);
        parameter.grad!.div_(N);
    }
    optimizer.step(); // as on one device
    Distributed.AllReduce(loss.detach(), ReduceOp.Average); // as on one device
    if (d == 0) model.eval(); // as on one device
}
Show(model); // as on one device
