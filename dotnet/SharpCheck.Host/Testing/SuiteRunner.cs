using System.Reflection;

namespace SharpCheck.Host.Testing;

/// <param name="Framework">As in <c>suite_kinds.py</c>.</param>
/// <param name="Test">The serialized test case to run. Without one, the tests are listed.</param>
/// <param name="Messages">The file that gets the framework's messages, as lines of JSON.</param>
/// <param name="Configuration">The framework's settings, by name.</param>
/// <param name="Parameters">The <c>TestRunParameters</c>.</param>
/// <param name="RunSettings">The text of the .runsettings.</param>
internal sealed record SuiteRequest(
    string Framework, string? Test, string Messages, Dictionary<string, string> Configuration, Dictionary<string, string> Parameters, string RunSettings);

/// <summary>Lists a suite's tests or runs one of them, with the test framework that the suite brings.</summary>
internal static class SuiteRunner
{
    public static void Run(Assembly program, string request)
    {
        var asked = Json.Read<SuiteRequest>(request);
        using var log = new MessageLog(asked.Messages);
        if (asked.Test is null)
        {
            log.Write(new() { ["$type"] = "sharpcheck-parallelism", ["Wanted"] = Parallelism.IsWanted(program) });
        }
        Action run = asked.Framework switch
        {
            "xunit2" => () => new Xunit2(program, log, asked.Configuration).Run(asked.Test),
            "xunit3" => () => Xunit3.Run(program, log, asked.Test, asked.Configuration),
            "nunit" => () => new NUnit(program, log, asked).Run(),
            _ => () => new MSTest(program, log, asked.RunSettings).Run(asked.Test),
        };
        run();
        log.ThrowFirstFailure();
    }
}
