using TorchSharp;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(0);
var n = int.Parse(args[0]);
var model = Sequential(Linear(8, 8), ReLU(), Linear(8, 2));
using Barrier together = new(n);
var threads = Enumerable.Range(0, n).Select(number => new Thread(() =>
{
    together.SignalAndWait();
    using var noGrad = no_grad();
    for (var request = 0; request < 100; request++)
    {
        using var scope = NewDisposeScope();
        model.call(full(4, 8, (float)number)).softmax(1);
    }
})).ToList();
threads.ForEach(thread => thread.Start());
threads.ForEach(thread => thread.Join());
