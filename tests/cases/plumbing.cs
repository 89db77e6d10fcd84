// Calls with no twin that are right, or are the program's own mistakes.
using TorchSharp;
using static TorchSharp.torch;

void Try(Action attempt) { try { attempt(); } catch (Exception error) { Console.WriteLine(error.GetType().Name); } }
var grid = arange(24, float32).reshape(2, 3, 4).permute(2, 0, 1)[1.., TensorIndex.Colon, ^2..];
var elements = grid.data<float>();
var copy = new float[5];
grid.contiguous().data<float>().CopyTo(copy, 1, 3);
Console.WriteLine($"{elements[7]} {elements[2, 1, 0]} {elements.Count} {string.Join(' ', elements)} {copy.Sum()}");
Console.WriteLine($"{elements.ToArray().Length} {elements.ToNDArray().Rank} {elements.Zip(elements, (a, b) => a * b).Max()}");
foreach (var each in new[] { tensor(float.NaN), empty(0), ones(1).expand(3) }) Console.WriteLine(new List<float>(each.data<float>()).Count);
Console.WriteLine($"{ones(2, complex64).data<(float, float)>().ToArray()[1]} {ones(2, @bool).data<bool>().First()}");
Console.WriteLine($"{ones(2, float16).data<Half>()[1]} {ones(2, complex128).data<System.Numerics.Complex>()[0]}");
elements[0, 0, 0] = 50;
Console.WriteLine($"{elements[0]} {grid[TensorIndex.Ellipsis, TensorIndex.None, (0, 1)].sum().item<float>()}");
Console.WriteLine($"{grid[TensorIndex.Bool(true), TensorIndex.Tensor(tensor(new[] { 1L })), TensorIndex.Slice(null, -1, 2)].ndim}");
Console.WriteLine($"{device("CUDA:1")} {new Device(DeviceType.CPU, 0)} {device(2)} {(Device)"meta"} {CUDA} " + grid.device);
Console.WriteLine($"{((Scalar)(Half)0.1).ToDouble()} {((Scalar)(1f, 2f)).Type} {(grid * double.NaN + long.MaxValue + true).ndim}");
Try(() => _ = elements[12]);
Try(() => _ = elements[-1]);
Try(() => _ = elements[0, 2, 0]);
Try(() => device("nowhere"));
Try(() => device("mps"));
var scope = NewDisposeScope();
var gone = ones(2);
scope.Dispose();
Try(() => scope.MoveToOuter(gone));

var rows = torch.utils.data.TensorDataset(arange(7));
foreach (var (shuffle, dropLast, size) in new[] { (true, true, 3), (true, false, 7), (false, true, 9), (false, false, 2) })
{
    var loader = torch.utils.data.DataLoader(rows, size, shuffle, seed: 1, drop_last: dropLast, disposeDataset: false);
    foreach (var batch in loader) break;
    Console.WriteLine($"{loader.Count()} {loader.Zip(loader).Count()} {loader.Take(1).Count()}");
    using var steps = loader.GetEnumerator();
    while (steps.MoveNext()) { }
    steps.MoveNext();
    steps.Reset();
    steps.MoveNext();
}
Console.WriteLine(torch.utils.data.DataLoader(rows, 2, new long[] { 5, 5, 0 }).Count());
Try(() => torch.utils.data.DataLoader(new Failing(), 2).ToList());
Try(() => torch.utils.data.DataLoader(rows, 2, new long[] { 70 }).ToList());

class Failing : torch.utils.data.Dataset
{
    public override long Count => 3;
    public override Dictionary<string, Tensor> GetTensor(long index) => throw new IOException();
}
