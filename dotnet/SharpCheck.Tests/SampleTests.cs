using System.Runtime.CompilerServices;
using Xunit;

namespace SharpCheck.Tests;

public class SampleTests
{
    public static TheoryData<string> Pairs =>
        [.. Directory.GetFiles(Folder(), "broken.cs", SearchOption.AllDirectories).Select(file => new FileInfo(file).Directory!.Name).Order()];

    [Theory]
    [MemberData(nameof(Pairs))]
    public void The_broken_form_differs(string sample)
    {
        var error = Assert.Throws<DifferenceException>(() => Compare(sample, "broken.cs"));
        Assert.Contains(error.Report.Findings, finding => finding.IsError && finding.File.EndsWith($"{sample}/broken.cs"));
    }

    [Theory]
    [MemberData(nameof(Pairs))]
    public void The_fixed_form_agrees(string sample) => Compare(sample, "fixed.cs");

    private static void Compare(string sample, string file)
    {
        var needsRanks = sample.StartsWith("ddp-");
        Oracle.Compare($"samples/{sample}/{file}", new() { Ranks = needsRanks ? 2 : null, Timeout = TimeSpan.FromMinutes(5) });
    }

    private static string Folder([CallerFilePath] string here = "") => Path.GetFullPath("../../../samples", here);
}
