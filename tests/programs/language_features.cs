// Every form of call that the weaver has to rewrite. All of it agrees with PyTorch.
using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;

manual_seed(3);
var x = randn(4, 3);
var layer = nn.Linear(3, 2);

Show(new[] { x, x + 1 }.Select(layer.call).Select(torch.tanh).Aggregate(torch.add));
Show(Generic.Apply(layer, x));
Show(new Holder<Linear>(layer).Run(x));
Show(new Pair(x, x * 2).Product);
Show(zeros(stackalloc long[] { 2, 2 }) + x[.., ^1].sum() + x[1..3, TensorIndex.None].mean());
Show(await Later(x));
Show(stack(Rows(x)));
Show(x.numel() > 5 ? x.sum(1) : x.sum(1, keepdim: true));
Show(x.numel() < 5 ? x.sum(1) : x.sum(1, keepdim: true));
Show(x.dim() switch { 1 => x.abs(), _ => x.softmax(1) });
Show(layer.bias?.abs() ?? x);
Show(new Stack().call(x));
Show(nn.Sequential(new Gate<int>(), nn.ReLU()).call(x));

var heads = nn.ModuleDict(("a", layer));
if (heads.TryGetValue("a", out var found))
{
    Show(found.call(x));
}

// A lazy argument draws its random numbers once.
var draws = 0;
Show(stack(Enumerable.Range(0, 3).Select(_ => { draws++; return randn(2); })));
Console.WriteLine($"draws {draws}");

try
{
    Show(x + ones(7));
}
catch (Exception error) when (error.Message.Contains("size"))
{
    Show(x.flip(0));
}
finally
{
    Show(x.t());
}

// The program writes to a tensor's memory with no call.
var written = zeros(2, 2);
var row = written[1];
written.data<float>()[1, 0] = 5;
Show(row * 2);
var filled = empty(3);
filled.bytes.Clear();
Show(filled + 1);

using (inference_mode())
{
    Show(layer.call(x).add_(1));
}
using (no_grad())
{
    using (enable_grad())
    {
        Console.WriteLine(layer.call(x).requires_grad);
    }
}

static void Show(Tensor tensor) => Console.WriteLine($"{string.Join("x", tensor.shape)} {tensor.sum().item<float>():G7}");

static async Task<Tensor> Later(Tensor x) => x.exp() + await Task.Run(x.sin);

static IEnumerable<Tensor> Rows(Tensor x)
{
    for (var row = 0; row < x.size(0); row++)
    {
        using var doubled = x[row] * 2;
        yield return doubled + 1;
    }
}

readonly record struct Pair(Tensor Left, Tensor Right)
{
    public Tensor Product => Left * Right;
}

static class Generic
{
    public static Tensor Apply<T>(T module, Tensor x)
        where T : nn.Module, nn.IModule<Tensor, Tensor>
    {
        module.to(CPU).eval();
        return module.call(x);
    }
}

class Holder<T>(T module)
    where T : nn.Module<Tensor, Tensor>
{
    public Tensor Run<TInput>(TInput x)
        where TInput : Tensor => new[] { x }.Select(each => module.forward(each.relu())).Single();
}

class Stack() : Sequential(nn.Linear(3, 5), nn.Tanh())
{
    public override Tensor forward(Tensor x) => base.forward(x) + 1;
}

class Gate<T>() : nn.Module<Tensor, Tensor>("gate")
{
    public override Tensor forward(Tensor x)
    {
        using var scope = NewDisposeScope();
        if (x.dim() == 0)
        {
            return x;
        }
        return (x * x.sigmoid()).MoveToOuterDisposeScope();
    }
}
