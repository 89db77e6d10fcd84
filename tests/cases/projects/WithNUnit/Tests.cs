using NUnit.Framework;
using static TorchSharp.torch;

namespace Suite;

public abstract class Base
{
    protected Tensor weights = null!;

    [SetUp]
    public void Prepare() => weights = ones(2);

    [Test]
    public void Inherited()
    {
        Assert.That(File.Exists(Path.Combine(TestContext.CurrentContext.TestDirectory, "../../../Tests.cs")));
        Assert.That(TestContext.Parameters["size"] + Environment.GetEnvironmentVariable("UNIT"), Is.EqualTo("4 rows"));
    }
}

public class Layers : Base
{
    private static IEnumerable<Tensor> Misplaced => [ones(1).cuda(device("cuda:1"))];

    [TestCaseSource(nameof(Misplaced))]
    public void Differs(Tensor row) => row.sum();

    [TestCase(2), TestCase(3), TestCase(4, Ignore = "Not this row.")]
    public async Task Counts(int size)
    {
        await Task.Yield();
        Console.WriteLine("counting");
        Assert.That(weights.numel(), Is.EqualTo(size), "the size");
    }

    [Test, Explicit]
    public void Long() => weights.sum();

    [Test]
    public void Throws() => weights.reshape(3);

    [Test]
    public void Unsure() => Assert.Inconclusive("Who knows.");

    [Test, Category("Broken")]
    public void Unwanted() => Assert.Fail();
}

[TestFixture(typeof(int))]
public class Untidy<T>
{
    [OneTimeTearDown]
    public void CleanUp() => throw new IOException("cannot clean up");

    [Test]
    public void Passes() => ones(1).sum();
}
