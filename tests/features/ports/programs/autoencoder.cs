// A correct port of autoencoder.py. Nothing but --map can tell which of its two heads is which.
using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;
using static TorchSharp.torch.nn;

var model = new Autoencoder();
var optimizer = optim.Adam(model.parameters(), 0.01);
for (var step = 0; step < 3; step++)
{
    var x = rand(8, 5);
    model.zero_grad();
    model.call(x).backward();
    optimizer.step();
}

class Autoencoder : Module<Tensor, Tensor>
{
    private readonly Linear encoder = Linear(5, 8), spread = Linear(8, 2), centre = Linear(8, 2), decoder = Linear(2, 5);

    public Autoencoder() : base(nameof(Autoencoder)) => RegisterComponents();

    public override Tensor forward(Tensor x)
    {
        var hidden = encoder.call(x).tanh();
        var (s, c) = (spread.call(hidden), centre.call(hidden));
        var code = c + randn(8, 2) * (0.5 * s).exp();
        return functional.mse_loss(decoder.call(code), x) + 0.1 * (c.square() + s.exp()).mean();
    }
}
