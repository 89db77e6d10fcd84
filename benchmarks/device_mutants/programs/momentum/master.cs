using SharpCheck;
using TorchSharp;
using static Job;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

const int N = 3; // as on one device
var gpus = Gpus(N); // as on one device
var model = Start(); // as on one device
var replicas = gpus.Select(gpu => Build().to(gpu)).ToArray(); // as on one device
Expect.Replicas(replicas); // as on one device
var optimizer = optim.SGD(model.parameters(), 0.1, momentum: 0.9); // as on one device
for (var step = 1; step <= Steps; step++) // as on one device
{
    var (x, y) = Batch(step, 12); // as on one device
    for (var d = 0; d < N; d++)
    {
        replicas[d].load_state_dict(model.state_dict());
        replicas[d].zero_grad();
        var output = replicas[d].call(x.narrow(0, d * 4, 4).to(gpus[d])); // as on one device
        functional.mse_loss(output, y.narrow(0, d * 4, 4).to(gpus[d])).backward(); // as on one device
    }
    foreach (var (name, parameter) in model.named_parameters())
    {
        var total = zeros_like(parameter);
        for (var d = 0; d < N; d++) total = total + replicas[d].get_parameter(name)!.grad!.cpu();
        parameter.grad = total.detach() / N;
    }
    optimizer.step(); // as on one device
}
Show(model); // as on one device
