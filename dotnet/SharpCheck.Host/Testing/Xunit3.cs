using System.Reflection;
using System.Text;

namespace SharpCheck.Host.Testing;

/// <summary>A suite for xunit v3 is a program, which prints its messages as JSON when it is asked to.</summary>
internal static class Xunit3
{
    public static void Run(Assembly program, MessageLog log, string? test, Dictionary<string, string> configuration)
    {
        Console.SetOut(new MessageFilter(Console.Out, log));
        string[] task = test is not null ? ["-run", test]
            : configuration.GetValueOrDefault("preEnumerateTheories") == bool.FalseString ? ["-list", "discovery"]
            : ["-list", "discovery", "-preEnumerateTheories"];
        string[] arguments = ["-automated", "-noAutoReporters", "-noColor", .. task];
        program.EntryPoint!.Invoke(null, BindingFlags.DoNotWrapExceptions, null, [arguments], null);
    }

    /// <summary>Passes on what the tests themselves print.</summary>
    private sealed class MessageFilter(TextWriter console, MessageLog log) : TextWriter
    {
        public override Encoding Encoding => console.Encoding;

        public override void Write(char value) => console.Write(value);

        public override void Write(string? value) => console.Write(value);

        public override void WriteLine(string? value)
        {
            if (value?.StartsWith("""{"$type":""", StringComparison.Ordinal) == true)
            {
                log.WriteLine(value);
            }
            else
            {
                console.WriteLine(value);
            }
        }
    }
}
