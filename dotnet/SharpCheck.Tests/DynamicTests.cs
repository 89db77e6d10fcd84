using Xunit;
using static TorchSharp.torch;

namespace SharpCheck.Tests;

public class DynamicTests
{
    [Fact]
    public void A_call_through_dynamic_is_compared()
    {
        dynamic name = "cuda:1";
        var error = Assert.Throws<DifferenceException>(() => Oracle.Compare(() =>
        {
            ones(2).cuda(device(name));
        }));

        var finding = Assert.Single(error.Report.Findings);
        Assert.Equal(("SC1003", 14, "cuda:0", "cuda:1"), (finding.Code, finding.Line, finding.TorchSharp, finding.PyTorch));
    }
}
