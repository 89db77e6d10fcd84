// A port of original.py. It trains, and its loss falls, but it has one mistake. See docs/how-to/check-a-port.md.
using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

const int Vocab = 17, Context = 8, Width = 24, Heads = 4;

manual_seed(1);
var model = new Model(Vocab, Context, Width, Heads);
var optimizer = optim.Adam(model.parameters(), lr: 0.02);
for (var step = 1; step <= 40; step++)
{
    using var scope = NewDisposeScope();
    var rows = (randint(Vocab, [16, 1]) + randint(1, 4, [16, 1]) * arange(Context + 1)) % Vocab;
    var loss = functional.cross_entropy(model.call(rows[.., ..^1]).flatten(0, 1), rows[.., 1..].flatten());
    model.zero_grad();
    loss.backward();
    optimizer.step();
    if (step % 10 == 0)
    {
        Console.WriteLine($"step {step} loss {loss.item<float>():F4}");
    }
}

class SelfAttention : Module<Tensor, Tensor>
{
    private readonly Linear inProj, outProj;
    private readonly int heads;

    public SelfAttention(int width, int heads) : base(nameof(SelfAttention))
    {
        (inProj, outProj, this.heads) = (Linear(width, 3 * width), Linear(width, width), heads);
        RegisterComponents();
    }

    public override Tensor forward(Tensor x)
    {
        var (batch, length, width) = (x.size(0), x.size(1), x.size(2));
        var qkv = inProj.call(x).chunk(3, dim: 2).Select(each => each.view(batch, length, heads, -1).transpose(1, 2)).ToArray();
        var scores = qkv[0].matmul(qkv[1].transpose(2, 3)) / Math.Sqrt(width);
        var future = ones(length, length).triu(1).@bool();
        var weights = scores.masked_fill(future, float.NegativeInfinity).softmax(-1);
        return outProj.call(weights.matmul(qkv[2]).transpose(1, 2).reshape(batch, length, width));
    }
}

class Model : Module<Tensor, Tensor>
{
    private readonly Embedding tokenEmbedding, positionEmbedding;
    private readonly LayerNorm norm;
    private readonly SelfAttention selfAttention;
    private readonly Linear output;

    public Model(int vocab, int context, int width, int heads) : base(nameof(Model))
    {
        (tokenEmbedding, positionEmbedding) = (Embedding(vocab, width), Embedding(context, width));
        (norm, selfAttention, output) = (LayerNorm(width), new SelfAttention(width, heads), Linear(width, vocab));
        RegisterComponents();
    }

    public override Tensor forward(Tensor tokens)
    {
        var x = tokenEmbedding.call(tokens) + positionEmbedding.call(arange(tokens.size(1)));
        x = x + selfAttention.call(norm.call(x));
        return output.call(x);
    }
}
