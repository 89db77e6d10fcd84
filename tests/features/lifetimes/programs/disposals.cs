// Each use is marked with the known difference that explains it. The lines that make and dispose have the same number.
using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;

Try(() =>
{
    var total = zeros(3);
    for (var round = 0; round < 2; round++)
    {
        using var scope = NewDisposeScope(); // disposed 1
        var more = total + 1; // used 1 scope-disposes-what-outlives-it
        total = more * 2; // made 1
    }
});
Try(() =>
{
    Tensor kept = null;
    WrappedTensorDisposeScope(() => // disposed 2
    {
        kept = ones(2); // made 2
        return kept * 2;
    });
    kept.sum(); // used 2 scope-disposes-what-outlives-it
});
Try(() =>
{
    var weights = ones(2); // made 3
    {
        using var same = weights.mul_(2); // disposed 3
        same.sum();
    }
    Console.WriteLine($"{weights}"); // used 3 dispose-ends-every-reference
});
Try(() =>
{
    var shared = ones(2); // made 4
    Task.Run(async () =>
    {
        await Task.Yield();
        shared.Dispose(); // disposed 4
    }).Wait();
    cat([ones(2), shared]); // used 4 dispose-ends-every-reference
});
Try(() =>
{
    Tensor last = null;
    foreach (var batch in utils.data.DataLoader(utils.data.TensorDataset(arange(6)), 3)) // made 5, disposed 5
    {
        last?.print(); // used 5 loader-disposes-its-batches
        last = batch[0];
    }
});
Try(() =>
{
    var layer = nn.BatchNorm1d(2); // made 6
    var mean = layer.running_mean;
    layer.to(CUDA); // disposed 6
    mean.sum(); // used 6 move-disposes-the-old-tensors
});
Try(() =>
{
    var input = ones(2); // made 7
    nn.Sequential(new Passing(), nn.Tanh()).call(input); // disposed 7
    input.sum(); // used 7 sequential-disposes-between-layers
});
Try(() =>
{
    var layer = nn.Linear(2, 2); // made 8
    var weight = layer.weight;
    layer.Dispose(); // disposed 8
    weight.sum(); // used 8 module-disposes-its-parts
});
Try(() =>
{
    var start = ones(2); // made 9
    new Parameter(start); // disposed 9
    start.sum(); // used 9 parameter-takes-its-tensor
});
Try(() => Task.Run(async () =>
{
    Tensor result;
    using (NewDisposeScope()) // disposed 10
    {
        result = ones(2); // made 10
    }
    await Task.Yield();
    result.sum(); // used 10 scope-disposes-what-outlives-it
}).GetAwaiter().GetResult());

// To ask whether it is disposed, or to dispose it again, is no use.
var gone = ones(2);
gone.Dispose();
gone.Dispose();
Console.WriteLine(gone.IsInvalid);

static void Try(Action action)
{
    try { action(); }
    catch (InvalidOperationException) { }
}

class Passing() : nn.Module<Tensor, Tensor>("passing")
{
    public override Tensor forward(Tensor input) => input;
}
