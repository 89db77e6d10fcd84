using System.CommandLine;
using SharpCheck.Host.Serving;
using SharpCheck.Record.Recording;
using SharpCheck.Record.Setup;

namespace SharpCheck.Record;

/// <summary>As sharpcheck's own.</summary>
internal enum ExitCode
{
    Done = 0,
    Refused = 2,
    Failed = 3,
    Broken = 4,
    Interrupted = 130,
}

internal static class Program
{
    private static readonly string[] CheckerCommands = ["compare", "run", "replay", "repro", "explain", "coverage", "doctor"];

    public static int Main(string[] arguments)
    {
        try
        {
            if (arguments is [var first, ..] && CheckerCommands.Contains(first))
            {
                return Checker.Run(arguments);
            }
            var parsed = (arguments is ["setup", ..] ? SetupCommand() : RecordCommand()).Parse(arguments is ["setup", .. var rest] ? rest : arguments, new() { ResponseFileTokenReplacer = null });
            var exitCode = parsed.Invoke(new() { EnableDefaultExceptionHandler = false });
            return parsed.Errors.Count > 0 ? (int)ExitCode.Refused : exitCode;
        }
        catch (Exception error) when (error is RefusalException or IOException or UnauthorizedAccessException)
        {
            Say(error.Message);
            return (int)ExitCode.Refused;
        }
        catch (Exception error)
        {
            Say($"this is a bug in sharpcheck, and not in your program. Please report it.\n{error}");
            return (int)ExitCode.Broken;
        }
    }

    /// <summary>Standard output is the program's. Its names and messages must not act on the terminal.</summary>
    public static void Say(string message) => Console.Error.WriteLine(
        "sharpcheck-record: " + string.Concat(message.ReplaceLineEndings("\n").Select(each => char.IsControl(each) && each != '\n' ? $"\\x{(int)each:x2}" : $"{each}")));

    private static Command RecordCommand()
    {
        Argument<string> program = new("program") { Description = "A .cs file, a project or its folder, or a built .dll." };
        Argument<string[]> passed = new("arguments") { Description = "For the program, after --." };
        Option<string> trace = new("--trace") { Description = "Where to save the run.", HelpName = "FILE", Required = true };
        Option<int?> steps = new("--steps") { Description = "Stop after N training steps. A trace holds every tensor of every step.", HelpName = "N" };
        var description = $"""
            Records a TorchSharp program, for `sharpcheck replay` on any machine. It needs no Python.

            To check programs on this machine, run `sharpcheck-record setup` once. Then these run sharpcheck's commands:
            sharpcheck-record {string.Join('|', CheckerCommands)} ...
            """;
        Command command = new("sharpcheck-record", description) { program, passed, trace, steps, new System.CommandLine.Help.HelpOption(), new VersionOption() };
        command.SetAction(parsed =>
        {
            var given = parsed.GetValue(passed)!;
            if (given.Length > parsed.Tokens.SkipWhile(token => token.Type != System.CommandLine.Parsing.TokenType.DoubleDash).Skip(1).Count())
            {
                throw new RefusalException($"{given[0]} is no option. Give one program, and put its own arguments after --.");
            }
            return parsed.GetValue(steps) < 1
                ? throw new RefusalException("--steps must be 1 or more.")
                : (int)Recorder.Record(parsed.GetRequiredValue(program), given, parsed.GetRequiredValue(trace), parsed.GetValue(steps));
        });
        return command;
    }

    private static Command SetupCommand()
    {
        Command command = new("sharpcheck-record-setup", "Downloads Python, PyTorch for the CPU and sharpcheck's other needs into a private folder.") { new System.CommandLine.Help.HelpOption() };
        command.SetAction(_ => (int)Installer.SetUp());
        return command;
    }
}
