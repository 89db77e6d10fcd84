using TorchSharp;
using Xunit;
using static TorchSharp.torch;

public class Tests
{
    public static bool HasGpu => cuda.is_available();

    [Theory(Skip = "There is no GPU.", SkipUnless = nameof(HasGpu)), InlineData(1), InlineData(2)]
    public void Counts(int size)
    {
        Assert.Equal(1, ones(size, device: CUDA).sum().item<float>());
    }

    [Fact]
    public void Gives_up()
    {
        ones(1).sum();
        Assert.Skip("Halfway.");
    }
}
