using Xunit;
using static TorchSharp.torch;

namespace SharpCheck.Tests;

public class OptionTests
{
    [Fact]
    public void Strict_fails_on_what_is_not_accepted()
    {
        // The weight decay is left out, which only the source can tell.
        static void Body()
        {
            var weight = nn.Parameter(ones(2));
            var optimizer = optim.AdamW([weight], lr: 0.1);
            weight.sum().backward();
            optimizer.zero_grad();
            ones(2).cuda(device("cuda:1")); // sharpcheck: accept SC1003
        }

        var report = Assert.Throws<DifferenceException>(() => Oracle.Compare(Body, new() { Strict = true, Accept = ["sc2001"] })).Report;
        Assert.Equal(["SC2002"], report.Findings.Select(finding => finding.Code));
        Assert.Equal(["SC1003", "SC2001"], report.Accepted.Select(finding => finding.Code));
        Oracle.Compare(Body, new() { Strict = true, Accept = ["SC2001", "adamw-default-weight-decay"] });
    }

    [Fact]
    public void FailOnLeaks_fails_a_body_that_leaks()
    {
        static void Body(bool hasScope)
        {
            for (var round = 0; round < 5; round++)
            {
                using var scope = hasScope ? NewDisposeScope() : null;
                ones(2).exp();
            }
        }

        OracleOptions options = new() { FailOnLeaks = true };
        var report = Assert.Throws<DifferenceException>(() => Oracle.Compare(() => Body(false), options)).Report;
        Assert.Equal(["SC2060"], report.Findings.Select(finding => finding.Code));
        Oracle.Compare(() => Body(true), options);
    }

    [Fact]
    public void Devices_sets_the_count()
    {
        var report = Oracle.Inspect(() => Console.Write(ones(cuda.device_count()).numel()), new() { Devices = 2 });

        Assert.Equal((Verdict.Agrees, "2", report.CallsSeen), (report.Verdict, report.Output, report.CallsCompared));
        Assert.DoesNotContain("notice", report.ToString());
    }

    [Fact]
    public void Ranks_run_the_body_in_several_processes() => Oracle.Compare(
        () => Assert.Equal(1 + 2, Distributed.AllReduce(tensor(Distributed.Rank + 1f)).item<float>()), new() { Ranks = 2 });

    [Fact]
    public void Bodies_run_at_once_under_one_server()
    {
        var folder = Directory.CreateTempSubdirectory();
        var meetingPlace = folder.FullName;
        var threads = Enumerable.Range(0, 2).Select(number => Task.Factory.StartNew(
            () => Oracle.Inspect(() => Meet(meetingPlace, number), new() { Timeout = TimeSpan.FromMinutes(2) }), TaskCreationOptions.LongRunning));
        var reports = threads.ToList().ConvertAll(thread => thread.Result);
        folder.Delete(recursive: true);

        Assert.Equal([Verdict.Agrees, Verdict.Agrees], reports.Select(report => report.Verdict));
        Assert.Equal(["0", "1"], reports.Select(report => report.Output.Split()[0]));
        Assert.Single(reports.Select(report => report.Output.Split()[1]).Distinct());
    }

    [Fact]
    public void A_wrong_option_says_what_to_change()
    {
        static string Complaint(OracleOptions options) => Assert.Throws<OracleException>(() => Oracle.Inspect(() => ones(1), options)).Message;

        Assert.Contains("Did you mean SC2001", Complaint(new() { Accept = ["SCC2001"] }));
        Assert.Contains("from 0 to 64", Complaint(new() { Devices = 65 }));
        Assert.Contains("RealDevices", Complaint(new() { Devices = 1, RealDevices = true }));
        Assert.Contains("positive", Complaint(new() { Timeout = TimeSpan.Zero }));
    }

    private static void Meet(string folder, int number)
    {
        File.WriteAllText(Path.Combine(folder, $"{number}"), "");
        SpinWait.SpinUntil(() => Directory.GetFiles(folder).Length == 2);
        var parent = File.ReadLines("/proc/self/status").First(line => line.StartsWith("PPid")).Split()[1];
        Console.Write($"{tensor(number).item<int>()} {parent}");
    }
}
