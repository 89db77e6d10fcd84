using Microsoft.VisualStudio.TestTools.UnitTesting;
using SharpCheck;
using static TorchSharp.torch;

[assembly: Parallelize(Scope = ExecutionScope.MethodLevel)]

namespace WithMSTest;

[TestClass]
public class OracleTests
{
    [TestMethod]
    [DataRow(3)]
    public void An_agreeing_body_passes(int size) => Oracle.Compare(() =>
        Assert.AreEqual(3, ones(size, device: CUDA).sum().item<float>()));

    [TestMethod]
    public void A_difference_throws()
    {
        var error = Assert.ThrowsExactly<DifferenceException>(() => Oracle.Compare(() => ones(2).cuda(device("cuda:1"))));
        Assert.Contains("OracleTests.cs(20,", error.Message);
        Assert.Contains("error SC1003", error.Message);
    }

    [TestMethod]
    public void A_failed_assertion_keeps_its_message()
    {
        var error = Assert.ThrowsExactly<AssertFailedException>(() => Oracle.Compare(() => Assert.AreEqual(3, ones(2).numel(), "the size")));
        Assert.Contains("the size", error.Message);
    }
}
