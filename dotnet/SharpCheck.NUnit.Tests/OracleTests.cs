using NUnit.Framework;
using SharpCheck;
using static TorchSharp.torch;

namespace WithNUnit;

public class OracleTests
{
    [TestCase(3)]
    public void An_agreeing_body_passes(int size) => Oracle.Compare(() =>
        Assert.That(ones(size, device: CUDA).sum().item<float>(), Is.EqualTo(3)));

    [Test]
    public void A_difference_throws()
    {
        var error = Assert.Throws<DifferenceException>(() => Oracle.Compare(() => ones(2).cuda(device("cuda:1"))));
        Assert.That(error!.Message, Does.Contain("OracleTests.cs(16,").And.Contain("error SC1003"));
    }

    [Test]
    public void A_failed_assertion_keeps_its_message()
    {
        var error = Assert.Throws<AssertionException>(() => Oracle.Compare(() => Assert.That(ones(2).numel(), Is.EqualTo(3), "the size")));
        Assert.That(error!.Message, Does.Contain("the size").And.Contain("But was:  2"));
    }

    [Test]
    public void Each_failure_of_a_multiple_assertion_comes_back()
    {
        var error = Assert.Catch(() => Oracle.Compare(() => Assert.Multiple(() =>
        {
            Assert.That(ones(2).numel(), Is.EqualTo(3), "the size");
            Assert.That(ones(2).dim(), Is.EqualTo(3), "the rank");
        })));
        Assert.That(error!.Message, Does.Contain("the size").And.Contain("the rank"));
    }

    [Test]
    public void The_body_has_the_same_test_directory()
    {
        var outside = TestContext.CurrentContext.TestDirectory;
        Oracle.Compare(() => Assert.That(TestContext.CurrentContext.TestDirectory, Is.EqualTo(outside), $"{ones(1).sum()}"));
    }

    [Test]
    public void The_body_cannot_declare_itself_passed() => Assert.Throws<OracleException>(() => Oracle.Compare(() => Assert.Pass()));
}
