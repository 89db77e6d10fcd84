// Greedy generation with a cache, from llm-LAYERS.pt. The argument is the number of layers.
#:package TorchSharp.PyBridge@1.4.4
using TorchSharp;
using TorchSharp.Modules;
using TorchSharp.PyBridge;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;
using F = TorchSharp.torch.nn.functional;

var layers = int.Parse(args[0]);
var model = new Model(layers, vocabulary: 1500 * layers);
model.load_py($"llm-{layers}.pt");
model.eval();

using var noGrad = no_grad();
var tokens = tensor(new long[] { 1, 15, 7, 99, 4, 23, 8, 42 }).unsqueeze(0);
List<long> made = [];
for (var step = 0; step < 16; step++)
{
    using var scope = NewDisposeScope();
    tokens = model.call(tokens).select(1, -1).argmax(-1, keepdim: true).MoveToOuterDisposeScope();
    made.Add(tokens.item<long>());
}
Console.WriteLine(string.Join(" ", made));

class Model : Module<Tensor, Tensor>
{
    public const int Width = 2048;
    readonly Embedding embed;
    readonly ModuleList<Block> blocks;
    readonly LayerNorm norm = LayerNorm(Width, dtype: bfloat16);
    readonly Linear head;

    public Model(int layers, int vocabulary) : base("model")
    {
        embed = Embedding(vocabulary, Width, dtype: bfloat16);
        blocks = ModuleList([.. Enumerable.Range(0, layers).Select(_ => new Block())]);
        head = Linear(Width, vocabulary, false, dtype: bfloat16);
        RegisterComponents();
    }

    public override Tensor forward(Tensor tokens) => head.call(norm.call(blocks.Aggregate(embed.call(tokens), (x, block) => block.call(x))));
}

class Block : Module<Tensor, Tensor>
{
    const int Width = Model.Width, Heads = 16, Hidden = 6656;
    readonly LayerNorm norm1 = LayerNorm(Width, dtype: bfloat16), norm2 = LayerNorm(Width, dtype: bfloat16);
    readonly Linear qkv = Linear(Width, 3 * Width, false, dtype: bfloat16), project = Linear(Width, Width, false, dtype: bfloat16);
    readonly Linear up = Linear(Width, Hidden, false, dtype: bfloat16), down = Linear(Hidden, Width, false, dtype: bfloat16);
    (Tensor Keys, Tensor Values)? cache;

    public Block() : base("block") => RegisterComponents();

    public override Tensor forward(Tensor x)
    {
        var parts = qkv.call(norm1.call(x)).view(1, -1, 3, Heads, Width / Heads).permute(2, 0, 3, 1, 4).unbind(0);
        var (keys, values) = cache is var (oldKeys, oldValues) ? (cat([oldKeys, parts[1]], 2), cat([oldValues, parts[2]], 2)) : (parts[1], parts[2]);
        var attended = F.scaled_dot_product_attention(parts[0], keys, values, is_casual: cache is null);
        cache = (keys.DetachFromDisposeScope(), values.DetachFromDisposeScope());
        x = x + project.call(attended.transpose(1, 2).reshape(1, -1, Width));
        return x + down.call(F.silu(up.call(norm2.call(x))));
    }
}
