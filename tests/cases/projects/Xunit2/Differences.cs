using TorchSharp;
using Xunit;
using static TorchSharp.torch;

namespace Suite;

public class Differences
{
    [Fact]
    public void Decays() => optim.AdamW(nn.Linear(1, 1).parameters());

    [Fact]
    public void Drifts()
    {
        var (used, idle) = (nn.Linear(1, 1), nn.Linear(1, 1));
        var optimizer = optim.Adam(used.parameters().Concat(idle.parameters()));
        idle.call(used.call(ones(1))).backward();
        optimizer.step();
        optimizer.zero_grad(); // sharpcheck: accept SC2001
        used.call(ones(1)).backward();
        optimizer.step();
    }
}
