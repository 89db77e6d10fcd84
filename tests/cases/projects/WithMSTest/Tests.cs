using static TorchSharp.torch;

namespace Suite;

[TestClass]
public class Layers
{
    private Tensor weights = null!;

    public TestContext TestContext { get; set; } = null!;

    [TestInitialize]
    public void Prepare() => weights = ones(2);

    [TestMethod, DataRow(2), DataRow(3, DisplayName = "too many")]
    public async Task Counts(int size)
    {
        await Task.Yield();
        Assert.AreEqual(size, weights.numel(), "the size");
        Assert.AreEqual("4 rows", TestContext.Properties["size"] + Environment.GetEnvironmentVariable("UNIT"));
    }

    [TestMethod]
    public void Differs() => weights.cuda(device("cuda:1"));

    [TestMethod]
    public void Throws() => weights.reshape(3);

    [TestMethod, Ignore("Not today.")]
    public void Waits() => Assert.Fail();

    [TestMethod, TestCategory("Broken")]
    public void Unwanted() => Assert.Fail();
}
