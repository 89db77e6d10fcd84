// One epoch of data-parallel training on Fashion-MNIST, with or without the mistake of a sample.
// Arguments: replica-init or rnn-stale-weights, broken or fixed, the folder of the data set, a seed.
using System.IO.Compression;
using SharpCheck;
using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

const int BatchSize = 256, Side = 28;
var (isRecurrent, isBroken, folder) = (args[0] == "rnn-stale-weights", args[1] == "broken", args[2]);
manual_seed(int.Parse(args[3]));

var gpus = Enumerable.Range(0, isRecurrent ? 2 : 8).Select(index => device(DeviceType.CUDA, index)).ToArray();
var model = Build();
var replicas = gpus.Select(Replicate).ToArray();
Expect.Replicas(replicas);
var optimizers = replicas.Select(MakeOptimizer).ToList();

// The order comes from a generator of its own, so that both forms see the same batches.
var (images, labels) = Load("train");
var batches = randperm(labels.shape[0], generator: new Generator(ulong.Parse(args[3]))).split(BatchSize);
foreach (var (step, batch) in batches.Index())
{
    using var scope = NewDisposeScope();
    foreach (var (replica, gpu, part) in replicas.Zip(gpus, batch.chunk(gpus.Length)))
    {
        replica.zero_grad();
        var outputs = replica.call(Scaled(images.index_select(0, part)).to(gpu));
        functional.cross_entropy(outputs, labels.index_select(0, part).to(gpu)).backward();
    }
    AverageGrads();
    optimizers.ForEach(optimizer => optimizer.step());
    Console.WriteLine($"step {step + 1} {batches.Length}");
}

using (no_grad())
{
    var (testImages, testLabels) = Load("t10k");
    var predicted = replicas[0].call(Scaled(testImages).to(gpus[0])).argmax(1).cpu();
    Console.WriteLine($"correct {predicted.eq(testLabels).sum().item<long>()} {testLabels.shape[0]}");
}

Module<Tensor, Tensor> Build() => isRecurrent
    ? new Gru(Side)
    : Sequential(Flatten(), Linear(Side * Side, 128), ReLU(), Linear(128, 64), ReLU(), Linear(64, 10));

Module<Tensor, Tensor> Replicate(Device gpu)
{
    var replica = Build();
    if (isRecurrent || !isBroken)
    {
        replica.load_state_dict(model.state_dict());
    }
    replica.to(gpu);
    if (replica is Gru gru)
    {
        gru.FlatWeights = isBroken ? [.. ((Gru)model).FlatWeights.Select(weight => weight.detach().to(gpu))] : gru.OwnWeights();
    }
    return replica;
}

optim.Optimizer MakeOptimizer(Module<Tensor, Tensor> replica) =>
    isRecurrent ? optim.Adam(replica.parameters(), 0.005) : optim.SGD(replica.parameters(), 0.05, momentum: 0.9);

void AverageGrads()
{
    foreach (var (name, _) in replicas[0].named_parameters())
    {
        var grads = replicas.Select(replica => replica.get_parameter(name)!.grad).OfType<Tensor>().ToList();
        if (grads.Count > 0)
        {
            var mean = stack(grads.Select(grad => grad.to(gpus[0]))).mean([0]);
            grads.ForEach(grad => grad.copy_(mean));
        }
    }
}

(Tensor Images, Tensor Labels) Load(string part) =>
    (Read($"{part}-images-idx3-ubyte.gz", 16).view(-1, Side, Side), Read($"{part}-labels-idx1-ubyte.gz", 8).@long());

Tensor Read(string name, int headerSize)
{
    using var file = new GZipStream(File.OpenRead(Path.Combine(folder, name)), CompressionMode.Decompress);
    using var bytes = new MemoryStream();
    file.CopyTo(bytes);
    return tensor(bytes.ToArray()[headerSize..]);
}

static Tensor Scaled(Tensor pixels) => pixels.@float() / 255;

/// <summary>Reads an image a row at a time, from a cached list of weights.</summary>
class Gru : Module<Tensor, Tensor>
{
    const int Hidden = 64;
    Parameter inputWeight, hiddenWeight, inputBias, hiddenBias;
    readonly Linear head = Linear(Hidden, 10);

    public List<Tensor> FlatWeights;

    public Gru(int inputs) : base(nameof(Gru))
    {
        static Parameter Drawn(params long[] shape) => Parameter((rand(shape) * 2 - 1) / Math.Sqrt(Hidden));
        (inputWeight, hiddenWeight) = (Drawn(3 * Hidden, inputs), Drawn(3 * Hidden, Hidden));
        (inputBias, hiddenBias) = (Drawn(3 * Hidden), Drawn(3 * Hidden));
        RegisterComponents();
        FlatWeights = OwnWeights();
    }

    public List<Tensor> OwnWeights() => [inputWeight, hiddenWeight, inputBias, hiddenBias];

    public override Tensor forward(Tensor x)
    {
        var state = zeros(x.shape[0], Hidden, device: x.device);
        foreach (var row in functional.linear(x, FlatWeights[0], FlatWeights[2]).unbind(1))
        {
            var i = row.chunk(3, 1);
            var h = functional.linear(state, FlatWeights[1], FlatWeights[3]).chunk(3, 1);
            var (reset, keep) = (sigmoid(i[0] + h[0]), sigmoid(i[1] + h[1]));
            state = (1 - keep) * tanh(i[2] + reset * h[2]) + keep * state;
        }
        return head.call(state);
    }
}
