// One block of a transformer, with scaled weights, accumulated grads and a warm-up by hand.
using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

manual_seed(6);
var model = new Block();
var optimizer = optim.AdamW(model.parameters(), lr: 0.05, beta2: 0.95, weight_decay: 0.1);
for (var step = 0; step < 4; step++)
{
    optimizer.ParamGroups.First().LearningRate = 0.05 * Math.Min(1.0, (step + 1) / 3.0);
    for (var part = 0; part < 2; part++)
    {
        var tokens = randint(9, [3, 5]);
        var loss = functional.cross_entropy(model.call(tokens).flatten(0, 1), tokens.roll(1, 1).flatten()) / 2.0;
        loss.backward();
        Console.WriteLine($"loss {loss.item<float>():G6}"); // report
    }
    optimizer.step();
    optimizer.zero_grad();
}

class Block : Module<Tensor, Tensor>
{
    private readonly Embedding embedding = Embedding(9, 8);
    private readonly Parameter position = Parameter(randn(5, 8) * 0.3);
    private readonly LayerNorm norm = LayerNorm(8, eps: 1e-3);
    private readonly Linear qkv = Linear(8, 24, hasBias: false);
    private readonly Linear projection = Linear(8, 8);

    public Block() : base(nameof(Block))
    {
        RegisterComponents();
        using var guard = no_grad();
        init.normal_(embedding.weight!, 0.0, 0.5);
        projection.weight!.mul_(0.7);
        embedding.weight![0].fill_(0.0);
    }

    public override Tensor forward(Tensor tokens)
    {
        var x = embedding.call(tokens) + position;
        var parts = qkv.call(norm.call(x)).view(3, 5, 3, 2, 4).permute(2, 0, 3, 1, 4);
        var scores = parts[0].matmul(parts[1].transpose(2, 3)) / 2.0;
        scores = scores.masked_fill(ones(5, 5).triu(1).@bool(), float.NegativeInfinity);
        scores = scores.softmax(3);
        x = x + projection.call(scores.matmul(parts[2]).transpose(1, 2).flatten(2));
        return x.matmul(embedding.weight!.t());
    }
}
