using System.Diagnostics;
using SharpCheck;
using Xunit;
using static TorchSharp.torch;

public class Parity
{
    [Fact]
    public void Grads_follow_the_model() => Oracle.Compare(() =>
    {
        var model = nn.Linear(4, 1, device: CUDA);
        model.call(ones(8, 4, device: CUDA)).sum().backward();
        Assert.Equal(8, model.bias.grad.item<float>());
    });

    [Fact]
    public void Cuda_takes_the_index() => Oracle.Compare(() =>
    {
        ones(2).cuda(device("cuda:1"));
    });
}

public class Killed
{
    [Fact]
    public void While_its_body_runs()
    {
        var mark = Path.Combine(Path.GetTempPath(), "the body was running");
        Task.Run(() =>
        {
            SpinWait.SpinUntil(() => File.Exists(mark));
            Process.GetCurrentProcess().Kill();
        });
        Oracle.Compare(() =>
        {
            File.WriteAllText(mark, "");
            Thread.Sleep(TimeSpan.FromMinutes(5));
        });
    }
}
