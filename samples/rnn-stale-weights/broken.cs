// Each replica's GRU runs from a copy of the original's cached weights, so its own parameters never learn.
using SharpCheck;
using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(0);
var gpus = Enumerable.Range(0, 2).Select(index => device(DeviceType.CUDA, index)).ToArray();
var model = new Gru();
var replicas = gpus.Select(model.Replicate).ToArray();
Expect.Replicas(replicas);
var optimizers = replicas.Select(replica => optim.SGD(replica.parameters(), 0.1)).ToArray();

for (var step = 1; step <= 2; step++)
{
    foreach (var (replica, gpu) in replicas.Zip(gpus))
    {
        var (x, labels) = (randn(4, 3, 2), randint(3, [4]));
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
        if (grads.Count == 0)
        {
            continue;
        }
        var mean = stack(grads.Select(grad => grad.to(gpus[0]))).mean([0]);
        grads.ForEach(grad => grad.copy_(mean));
    }
}

class Gru : Module<Tensor, Tensor>
{
    const int Inputs = 2, Hidden = 4;
    Parameter inputWeight = Parameter(randn(3 * Hidden, Inputs) / 2), hiddenWeight = Parameter(randn(3 * Hidden, Hidden) / 2);
    readonly Linear head = Linear(Hidden, 3);
    List<Tensor> flatWeights;

    public Gru() : base(nameof(Gru))
    {
        RegisterComponents();
        flatWeights = [inputWeight, hiddenWeight];
    }

    public Gru Replicate(Device gpu)
    {
        var replica = new Gru();
        replica.load_state_dict(state_dict());
        replica.to(gpu);
        replica.flatWeights = [.. flatWeights.Select(weight => weight.detach().to(gpu))];
        return replica;
    }

    public override Tensor forward(Tensor x)
    {
        var state = zeros(x.shape[0], Hidden, device: x.device);
        foreach (var input in x.unbind(1))
        {
            var i = functional.linear(input, flatWeights[0]).chunk(3, 1);
            var h = functional.linear(state, flatWeights[1]).chunk(3, 1);
            var (reset, keep) = (sigmoid(i[0] + h[0]), sigmoid(i[1] + h[1]));
            state = (1 - keep) * tanh(i[2] + reset * h[2]) + keep * state;
        }
        return head.call(state);
    }
}
