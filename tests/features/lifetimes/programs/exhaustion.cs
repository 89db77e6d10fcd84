using TorchSharp;
using static TorchSharp.torch;

var (leaks, kept) = (args[0] == "leaks", new List<Tensor>());
using var input = ones(512, 512, device: CUDA);
for (var round = 0; round < 30; round++)
{
    using var scope = args[0] == "scoped" ? NewDisposeScope() : null;
    var output = input.exp();
    if (args[0] == "keeps") kept.Add(output);
    // Whether it runs out must not depend on a collection that the program has not asked for.
    if (leaks) typeof(GC).GetMethod("Collect", []).Invoke(null, null);
    Console.WriteLine(round);
}
