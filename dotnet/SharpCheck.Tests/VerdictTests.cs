using System.Runtime.CompilerServices;
using Xunit;
using Xunit.Sdk;
using static TorchSharp.torch;

namespace SharpCheck.Tests;

public class VerdictTests
{
    [Fact]
    public void A_difference_names_the_tests_own_line()
    {
        var (file, line) = Here();
        var error = Assert.Throws<DifferenceException>(() => Oracle.Compare(() =>
        {
            var moved = ones(2).cuda(device("cuda:1"));
            Assert.Equal(1, moved.device_index);
        }));

        var finding = Assert.Single(error.Report.Findings);
        Assert.Equal(("SC1003", file, line + 3, "cuda:0", "cuda:1"), (finding.Code, finding.File, finding.Line, finding.TorchSharp, finding.PyTorch));
        Assert.StartsWith(finding.ToString(), error.Message);
        Assert.Contains("|             var moved = ones(2)", error.Message);
        Assert.Contains("Assert.Equal() Failure", error.Message);
        Assert.Contains($"VerdictTests.{nameof(A_difference_names_the_tests_own_line)}: differs", error.Message);
        Assert.DoesNotContain("libtorch", File.ReadAllText("/proc/self/maps"));
    }

    [Fact]
    public async Task A_failed_assertion_in_an_async_body_is_thrown_as_itself()
    {
        var (file, line) = Here();
        var error = await Assert.ThrowsAsync<EqualException>(() => Oracle.Compare(async () =>
        {
            await Task.Delay(10);
            Assert.Equal(3L, ones(2).numel());
        }));

        Assert.Equal(Record.Exception(() => Assert.Equal(3L, 2L)).Message, error.Message);
        Assert.Contains($"{file}:line {line + 4}", error.StackTrace);
    }

    [Fact]
    public void Another_exception_comes_with_the_report()
    {
        var error = Assert.Throws<OracleException>(() => Oracle.Compare(() => ones(2).add(ones(2, device: CUDA))));

        Assert.Equal(Verdict.Failed, error.Report!.Verdict);
        Assert.Contains("PyTorch throws too", error.Message);
        Assert.Contains("same device", error.InnerException!.Message);
    }

    [Fact]
    public void The_bodys_text_is_no_command_to_a_CI_service()
    {
        var error = Assert.Throws<OracleException>(() => Oracle.Compare(void () =>
        {
            ones(1);
            throw new InvalidOperationException("a\n::error::b ##vso[c]");
        }));

        Assert.Contains("vso", error.InnerException!.Message);
        Assert.DoesNotMatch(@"\n\s*::|##vso\[", error.ToString());
    }

    [Fact]
    public void A_body_that_checks_nothing_does_not_pass() =>
        Assert.Equal(Verdict.Unchecked, Assert.Throws<OracleException>(() => Oracle.Compare(() => { })).Report!.Verdict);

    [Fact]
    public void A_body_that_leaves_early_does_not_pass()
    {
        var error = Assert.Throws<OracleException>(() => Oracle.Compare(() =>
        {
            ones(2);
            Environment.Exit(0);
        }));
        Assert.Contains("before it had finished", error.Message);
    }

    [Fact]
    public void A_body_that_never_ends_is_stopped()
    {
        var report = Oracle.Inspect(() => Thread.Sleep(Timeout.Infinite), new() { Timeout = TimeSpan.FromSeconds(0.5) });

        Assert.Equal(Verdict.Failed, report.Verdict);
        Assert.Contains("did not end within 0.5 seconds", report.Message);
    }

    [Fact]
    public void A_missing_program_is_refused() =>
        Assert.Equal(Verdict.Refused, Assert.Throws<OracleException>(() => Oracle.Compare("nowhere.cs")).Report!.Verdict);

    private static (string File, int Line) Here([CallerFilePath] string file = "", [CallerLineNumber] int line = 0) => (file, line);
}
