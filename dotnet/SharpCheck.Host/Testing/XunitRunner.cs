using System.Reflection;

namespace SharpCheck.Host.Testing;

/// <param name="Test">The serialized test case to run. Without one, the tests are listed.</param>
/// <param name="Messages">The file that gets xunit's messages, as lines of JSON.</param>
/// <param name="Configuration">What xunit.runner.json holds.</param>
internal sealed record XunitRequest(int Version, string? Test, string Messages, Dictionary<string, string> Configuration);

/// <summary>Lists a suite's tests or runs one of them, with the xunit that the suite brings.</summary>
internal static class XunitRunner
{
    public static void Run(Assembly program, string request)
    {
        var asked = Json.Read<XunitRequest>(request);
        using var log = new MessageLog(asked.Messages);
        if (asked.Test is null)
        {
            log.Write(new() { ["$type"] = "sharpcheck-parallelism", ["Disabled"] = DisablesParallelism(program) });
        }
        if (asked.Version == 2)
        {
            new Xunit2(program, log, asked.Configuration).Run(asked.Test);
        }
        else
        {
            Xunit3.Run(program, log, asked.Test, asked.Configuration);
        }
        log.ThrowFirstFailure();
    }

    private static IEnumerable<Type> LoadableTypes(Assembly program)
    {
        try
        {
            return program.GetTypes();
        }
        catch (ReflectionTypeLoadException partly)
        {
            return partly.Types.OfType<Type>();
        }
    }

    /// <summary>For the assembly or for any of its collections.</summary>
    private static bool DisablesParallelism(Assembly program) =>
        program.CustomAttributes.Concat(LoadableTypes(program).SelectMany(type => type.CustomAttributes))
            .Where(mark => mark.AttributeType.Namespace?.StartsWith("Xunit", StringComparison.Ordinal) == true)
            .Any(mark => mark.AttributeType.Name == "ParallelizationAttribute" || mark.NamedArguments.Any(each =>
                (each.MemberName, each.TypedValue.Value) is ("DisableTestParallelization" or "DisableParallelization", true) or ("MaxParallelThreads", 1)));
}
