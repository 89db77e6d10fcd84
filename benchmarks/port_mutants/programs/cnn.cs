// A classifier with a shuffling loader, a schedule, and an evaluation after each epoch.
using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(1);
var images = randn(24, 1, 6, 6) * 2.0 + 0.5;
var labels = (images.flatten(1)[.., ..18].sum(1) > 9.0).@long();
var scaled = (images - 0.5) / 2.0;
var loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(scaled[..16], labels[..16]), 8, shuffle: true, seed: 7);
var model = new Net();
var optimizer = optim.Adam(model.parameters(), lr: 0.02, beta1: 0.8);
var schedule = optim.lr_scheduler.StepLR(optimizer, 1, 0.5);
for (var epoch = 0; epoch < 2; epoch++)
{
    model.train();
    foreach (var batch in loader)
    {
        optimizer.zero_grad();
        var loss = functional.cross_entropy(model.call(batch[0]), batch[1], label_smoothing: 0.1);
        loss.backward();
        optimizer.step();
        Console.WriteLine($"loss {loss.item<float>():G6}"); // report
    }
    schedule.step();
    model.eval();
    using var guard = no_grad();
    var scores = model.call(scaled[16..]);
    Console.WriteLine($"test loss {functional.cross_entropy(scores, labels[16..]).item<float>():G6}"); // report
    Console.WriteLine(scores.argmax(1).eq(labels[16..]).sum().item<long>() / 8.0); // report
}

class Net : Module<Tensor, Tensor>
{
    private readonly Conv2d conv = Conv2d(1, 4, 3, padding: 1, bias: false);
    private readonly BatchNorm2d norm = BatchNorm2d(4, momentum: 0.2);
    private readonly Module<Tensor, Tensor> pool = MaxPool2d(2);
    private readonly Dropout dropout = Dropout(0.25);
    private readonly Linear head = Linear(36, 2);

    public Net() : base(nameof(Net)) => RegisterComponents();

    public override Tensor forward(Tensor x)
    {
        x = conv.call(x);
        x = norm.call(x);
        x = x.relu();
        x = pool.call(x);
        x = dropout.call(x);
        return head.call(x.flatten(1));
    }
}
