// Data and batches from System.Random, where the original has numpy's.
using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

const int Rows = 32, Batch = 16;
manual_seed(3);
var random = new Random(5);
var inputs = new float[Rows, 3];
var targets = new float[Rows];
for (var i = 0; i < Rows; i++)
{
    for (var j = 0; j < 3; j++)
    {
        inputs[i, j] = (float)(random.NextDouble() * 4.0 - 2.0);
    }
    targets[i] = (float)(1.5 * inputs[i, 0] - inputs[i, 1] * inputs[i, 2] + 0.2 * Gaussian());
}
var x = tensor(inputs) / 2.0;
var y = tensor(targets).unsqueeze(1);
var model = Sequential(Linear(3, 8), Tanh(), Linear(8, 1));
var optimizer = optim.SGD(model.parameters(), 0.05, momentum: 0.9, weight_decay: 0.01);
for (var epoch = 0; epoch < 2; epoch++)
{
    var order = Enumerable.Range(0, Rows).Select(each => (long)each).ToArray();
    random.Shuffle(order);
    for (var start = 0; start < Rows; start += Batch)
    {
        var rows = tensor(order[start..(start + Batch)]);
        var loss = functional.mse_loss(model.call(x[rows]), y[rows]);
        optimizer.zero_grad();
        loss.backward();
        optimizer.step();
        Console.WriteLine($"loss {loss.item<float>():G6}"); // report
    }
}
var fitted = model.call(x);
Console.WriteLine((fitted - y).abs().mean().item<float>()); // report

double Gaussian() => Math.Sqrt(-2 * Math.Log(1 - random.NextDouble())) * Math.Cos(Math.Tau * random.NextDouble());
