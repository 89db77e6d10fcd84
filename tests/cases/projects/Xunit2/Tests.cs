using TorchSharp;
using Xunit;
using Xunit.Abstractions;
using static TorchSharp.torch;

namespace Suite;

public class GpuFactAttribute : FactAttribute
{
    public GpuFactAttribute() => Skip = cuda.is_available() ? null : "There is no GPU.";
}

public class Weights
{
    public Tensor Value { get; } = ones(2);
}

public class Good(Weights weights) : IClassFixture<Weights>
{
    [Theory, InlineData(1), InlineData(2), InlineData(3, Skip = "Not this row.")]
    public async Task Scales(int factor)
    {
        await Task.Yield();
        Assert.Equal(factor * int.Parse(File.ReadAllText("expected.txt")), (weights.Value * factor).sum().item<float>());
    }

    [GpuFact, Trait("Needs", "GPU")]
    public void Moves() => Assert.Equal("cuda:1", weights.Value.to("cuda:1").device.ToString());
}

public class Plain
{
    [Fact]
    public void Adds() => Assert.Equal(2, 1 + 1);

    [Fact(Skip = "Not today.")]
    public void Waits() => Assert.Fail("It was run.");
}

public class Bad(ITestOutputHelper output)
{
    public static IEnumerable<object[]> Tensors => [[ones(1)], [ones(2)]];

    [Fact]
    public void Aborts() => ones(2).matmul(ones(3));

    [Fact]
    public void Exits() => Environment.Exit(0);

    [Fact]
    public void Fails()
    {
        output.WriteLine("about to fail");
        Assert.True(ones(2).sum().item<float>() == 3, "two is not three");
    }

    [Theory, MemberData(nameof(Tensors))]
    public void Rows(Tensor row) => Assert.Equal(1, row.numel());

    [Fact]
    public void Throws() => ones(2).reshape(3);
}

public class Endless
{
    [Fact]
    public void Sleeps() => Thread.Sleep(Timeout.Infinite);
}

public class Leaky : IDisposable
{
    public void Dispose() => throw new IOException("cannot clean up");
}

public class Untidy : IClassFixture<Leaky>
{
    [Fact]
    public void Passes() => ones(1).sum();
}
