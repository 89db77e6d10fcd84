// The model is built once, and its weights are copied to each replica.
using SharpCheck;
using TorchSharp;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(0);
var gpus = Enumerable.Range(0, 8).Select(index => device(DeviceType.CUDA, index)).ToArray();
var model = Build();
var replicas = gpus.Select(gpu => Build().to(gpu)).ToArray();
foreach (var replica in replicas)
{
    replica.load_state_dict(model.state_dict());
}
Expect.Replicas(replicas);
var optimizers = replicas.Select(replica => optim.SGD(replica.parameters(), 0.1)).ToArray();

for (var step = 1; step <= 2; step++)
{
    foreach (var (replica, gpu) in replicas.Zip(gpus))
    {
        var (x, labels) = (randn(4, 6), randint(3, [4]));
        replica.zero_grad();
        functional.cross_entropy(replica.call(x.to(gpu)), labels.to(gpu)).backward();
    }
    AverageGrads();
    foreach (var optimizer in optimizers)
    {
        optimizer.step();
    }
}

void AverageGrads()
{
    foreach (var (name, _) in replicas[0].named_parameters())
    {
        var grads = replicas.Select(replica => replica.get_parameter(name)!.grad).OfType<Tensor>().ToList();
        var mean = stack(grads.Select(grad => grad.to(gpus[0]))).mean([0]);
        grads.ForEach(grad => grad.copy_(mean));
    }
}

static Module<Tensor, Tensor> Build() => Sequential(Linear(6, 5), ReLU(), Linear(5, 3));
