// Greedy decoding with a cache, rotary positions and split projections. The original has no cache, and fuses them.
using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(3);
var model = new Decoder();
using var guard = no_grad();
var tokens = new List<long> { 3, 17, 8, 21 };
var seen = 0;
for (var step = 0; step < 4; step++)
{
    var logits = model.call(tensor(tokens.Skip(seen).ToArray()), seen);
    seen = tokens.Count;
    var chances = (logits[-1] / 0.7).softmax(0);
    tokens.Add(chances.argmax().item<long>());
    Console.WriteLine($"{tokens[^1]} {chances.max().item<float>():F5}");
}

class Decoder : Module<Tensor, int, Tensor>
{
    private readonly Embedding embed = Embedding(30, 16);
    private readonly Linear query = Linear(16, 16, false);
    private readonly Linear key = Linear(16, 16, false);
    private readonly Linear value = Linear(16, 16, false);
    private readonly Linear output = Linear(16, 16, false);
    private readonly Linear gate = Linear(16, 24, false);
    private readonly Linear up = Linear(16, 24, false);
    private readonly Linear down = Linear(24, 16, false);
    private readonly Linear head = Linear(16, 30, false);
    private readonly List<Tensor> keys = [], values = [];

    public Decoder() : base(nameof(Decoder)) => RegisterComponents();

    public override Tensor forward(Tensor ids, int start)
    {
        var x = embed.call(ids);
        var h = Norm(x);
        var q = Rotate(Heads(query.call(h)), start);
        keys.Add(Rotate(Heads(key.call(h)), start));
        values.Add(Heads(value.call(h)));
        var scores = q.matmul(cat(keys, 1).transpose(1, 2)) / Math.Sqrt(8.0);
        var hidden = ones(scores.size(1), scores.size(2)).triu(start + 1).@bool();
        scores = scores.masked_fill(hidden, float.NegativeInfinity);
        var mixed = scores.softmax(2).matmul(cat(values, 1));
        x = x + output.call(mixed.transpose(0, 1).flatten(1));
        h = Norm(x);
        x = x + down.call(functional.silu(gate.call(h)) * up.call(h));
        return head.call(Norm(x));
    }

    private static Tensor Heads(Tensor x) => x.view(-1, 2, 8).transpose(0, 1);

    private static Tensor Norm(Tensor x) => x * (x.square().mean([-1], keepdim: true) + 0.01).rsqrt();

    private static Tensor Rotate(Tensor x, int start)
    {
        var rates = (arange(4) * -0.25 * Math.Log(100.0)).exp();
        var angles = outer(arange(start, start + x.size(1)).@float(), rates);
        var halves = x.chunk(2, -1);
        var first = halves[0] * angles.cos() - halves[1] * angles.sin();
        var second = halves[1] * angles.cos() + halves[0] * angles.sin();
        return cat([first, second], -1);
    }
}
