using TorchSharp;
using static TorchSharp.torch;

public class Net : nn.Module<Tensor, Tensor>
{
    private readonly nn.Module<Tensor, Tensor> dense = nn.Linear(3, 2);

    public Net() : base("net") => RegisterComponents();

    public override Tensor forward(Tensor input) => dense.call(input);

    public static Tensor Squash(nn.Module<Tensor, Tensor> module, Tensor input, Tensor output) => output.tanh();

    public void Train(int steps)
    {
        var (unused, optimizer) = (optim.AdamW(parameters()), optim.SGD(parameters(), 0.1));
        for (var step = 0; step < steps; step++)
        {
            optimizer.zero_grad(); // sharpcheck: accept SC2001 -- in the library
            call(ones(2, 3)).sum().backward();
            optimizer.step();
        }
    }
}
