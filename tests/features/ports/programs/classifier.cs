// A correct port of classifier.py: other names, order, nesting, seed, device and shuffle, and modules for its functions.
using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(2);
var model = new Net();
var raw = randn(40, 6) * 3;
var x = raw / 4;
var y = raw[.., ..3].argmax(1);
var optimizer = optim.SGD(model.parameters(), 0.1, momentum: 0.9, weight_decay: 0.01);
var scheduler = optim.lr_scheduler.StepLR(optimizer, 1, 0.5);
var loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x[..32], y[..32]), 16, shuffle: true);
for (var epoch = 0; epoch < 2; epoch++)
{
    model.train();
    foreach (var batch in loader)
    {
        model.zero_grad();
        var loss = functional.nll_loss(model.call(batch[0]).log_softmax(1), batch[1]);
        loss.backward();
        nn.utils.clip_grad_norm_(model.parameters(), 0.5);
        optimizer.step();
    }
    scheduler.step();
    model.eval();
    using var guard = no_grad();
    model.call(x[..5]);
    Console.WriteLine(model.call(x[32..]).argmax(1).sum().item<long>());
}

class Net : Module<Tensor, Tensor>
{
    private readonly Sequential top = Sequential(
        Linear(12, 12),
        Dropout(0.2),
        Linear(12, 3));
    private readonly Linear middle = Linear(12, 12);
    private readonly BatchNorm1d bn = BatchNorm1d(12);
    private readonly Linear firstLayer = Linear(6, 12);
    private readonly Module<Tensor, Tensor> act = ReLU();

    public Net() : base(nameof(Net))
    {
        RegisterComponents();
        init.normal_(middle.weight, 0.0, 0.3);
    }

    public override Tensor forward(Tensor x)
    {
        x = act.call(bn.call(firstLayer.call(x)));
        x = x + middle.call(x).tanh();
        return top.call(x);
    }
}
