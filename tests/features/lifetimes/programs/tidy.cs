// None of these loops leaks.
using TorchSharp;
using static TorchSharp.torch;

var history = new List<Tensor>();
using (NewDisposeScope())
{
    for (var round = 0; round < 40; round++) history.Add(ones(256, 256));
    Console.WriteLine(history[3].sum().item<float>());
}

Collect();
static void Collect()
{
    var dropped = Enumerable.Range(0, 40).Select(_ => ones(256, 256)).ToList();
    using var all = stack(dropped);
}

var replay = new Tensor[10];
for (var round = 0; round < 60; round++)
{
    replay[round % 10]?.Dispose();
    replay[round % 10] = ones(256, 256);
}

for (var round = 0; round < 40; round++)
{
    var few = ones(4) * 2;
}

var layers = Enumerable.Range(0, 8).Select(_ => (nn.Module<Tensor, Tensor>)nn.Linear(128, 128)).ToArray();
var optimizer = optim.Adam(layers.SelectMany(layer => layer.parameters()));
for (var step = 0; step < 6; step++)
{
    using var scope = NewDisposeScope();
    var hidden = ones(256, 128);
    foreach (var layer in layers) hidden = hidden + layer.call(hidden).tanh();
    foreach (var layer in layers) layer.zero_grad();
    hidden.mean().backward();
    optimizer.step();
}

foreach (var batch in utils.data.DataLoader(utils.data.TensorDataset(ones(80, 128, 128)), 4))
{
    using var sum = batch[0].sum();
}

// Asking which tensors can be reached has freed none of them.
Console.WriteLine(Tensor.TotalCount);

for (var round = 0; round < 30; round++)
{
    var scores = ones(256, 256);
    GC.Collect();
}
