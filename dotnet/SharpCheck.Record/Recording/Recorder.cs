using System.Runtime.InteropServices;
using System.Text.Json.Nodes;
using SharpCheck.Host.Serving;
using SharpCheck.Record.Building;
using SharpCheck.Serving;

namespace SharpCheck.Record.Recording;

/// <summary>Builds a program, runs it, and saves its trace however it ends.</summary>
internal sealed class Recorder(BuiltProgram program, TraceFile trace, TraceSites sites, int? steps)
{
    private const int Format = 2;
    private const string LastCall = "This is the last call into TorchSharp that it reached.";
    private readonly TraceEvents events = new(trace, sites) { MostSteps = steps };
    private volatile bool isInterrupted;

    public static ExitCode Record(string path, string[] arguments, string tracePath, int? steps)
    {
        PathShortener paths = new();
        var folder = Directory.CreateTempSubdirectory("sharpcheck-record-");
        try
        {
            // Before the build, which may be long, and again after it, so that Ctrl-C in between leaves nothing.
            new TraceFile(tracePath, paths).Dispose();
            var program = OnLargeStack(() => BuiltProgram.Of(path, folder.FullName));
            using TraceFile trace = new(tracePath, paths);
            using ProgramProcess process = new(program, arguments, steps, folder.FullName);
            return new Recorder(program, trace, new(folder.FullName, paths), steps).Record(process, tracePath);
        }
        finally
        {
            folder.Delete(recursive: true);
        }
    }

    /// <summary>Roslyn recurses over the syntax.</summary>
    private static T OnLargeStack<T>(Func<T> work)
    {
        Task<T> task = new(work);
        new Thread(task.RunSynchronously, CompilerProcess.StackBytes) { IsBackground = true }.Start();
        return task.GetAwaiter().GetResult();
    }

    private ExitCode Record(ProgramProcess process, string tracePath)
    {
        using PosixSignalRegistration interrupt = OnSignal(PosixSignal.SIGINT, process), terminate = OnSignal(PosixSignal.SIGTERM, process);
        var (dotnet, gpus) = Started(process);
        var (last, failure) = Follow(process);
        process.Stop();
        process.Wait();
        if (isInterrupted && trace.HasEarlier)
        {
            Program.Say($"the run was interrupted, so the earlier {tracePath} was kept.");
            return ExitCode.Interrupted;
        }
        trace.Add(last);
        var size = trace.Save(Manifest(dotnet, gpus, process.LedgerPath));
        if (failure is not null)
        {
            Program.Say(failure);
        }
        Program.Say(FormattableString.Invariant($"saved {events.Calls} calls in {tracePath} ({size / (double)(1 << 20):0.0} MiB). Check it with `sharpcheck replay`."));
        return isInterrupted ? ExitCode.Interrupted : failure is null ? ExitCode.Done : ExitCode.Failed;
    }

    private PosixSignalRegistration OnSignal(PosixSignal kind, ProgramProcess process) => PosixSignalRegistration.Create(kind, signal =>
    {
        isInterrupted = signal.Cancel = true;
        process.Stop();
    });

    private (string Dotnet, int Gpus) Started(ProgramProcess process)
    {
        var on = $"TorchSharp {program.Version.Version} on libtorch {program.Version.Libtorch}";
        try
        {
            return process.Next().Heading switch
            {
                ["started", string dotnet, string gpus, "True"] => (dotnet, int.Parse(gpus)),
                ["not loaded", var reason] => throw new RefusalException($"{on} could not be loaded.\n{reason}"),
                _ => throw new RefusalException($"the tensors of {on} cannot be told apart on {Tools.Runtime}, so nothing can be recorded."),
            };
        }
        catch (EndOfStreamException)
        {
            throw new RefusalException($"{on} ended with exit code {process.Wait()} before the program started.");
        }
    }

    /// <summary>The trace's last event, and what went wrong, if anything did.</summary>
    private (Fields Last, string? Failure) Follow(ProgramProcess process)
    {
        try
        {
            for (var wantsStack = false; !events.IsPastLastStep;)
            {
                process.Answer(wantsStack);
                var (heading, content) = process.Next();
                if (heading is ["ended", string ending, var hasLeftThreads])
                {
                    return hasLeftThreads is "True" ? Aborted("Main has returned, and a thread that makes no calls keeps the program from ending.") : Ended(JsonNode.Parse(ending)!);
                }
                wantsStack = events.Write(heading, (object?[])content!, process.SourceOf);
            }
            return (new Fields().With("event exit_code stopped_after", "end", 0, events.StepsDone), null);
        }
        catch (EndOfStreamException)
        {
            var exitCode = process.Wait();
            // The program may have had its Ctrl-C before this process.
            isInterrupted |= exitCode is (int)ExitCode.Interrupted or unchecked((int)0xC000013A);
            return Aborted(isInterrupted ? "the run was interrupted." : $"the program crashed with exit code {(exitCode < 0 ? $"0x{exitCode:X}" : exitCode)}.");
        }
    }

    private (Fields, string?) Ended(JsonNode ending)
    {
        var exitCode = (int)ending["exit_code"]!;
        var last = new Fields().With("event exit_code", "end", exitCode);
        if (ending["exception"] is not { } thrown)
        {
            return (last, exitCode == 0 ? null : $"the program ended with exit code {exitCode}.");
        }
        var (message, file) = (TraceEvents.WithoutNativeStack((string)thrown["message"]!), sites.NameOf((string?)thrown["file"]));
        var exception = new Fields().With("id type message file line column", thrown["id"], thrown["type"], message, file, thrown["line"], thrown["column"]);
        return (last.With("exception", exception), $"{(file is null ? "" : $"{file}({thrown["line"]}): ")}the program threw {thrown["type"]}: {message}");
    }

    private (Fields, string?) Aborted(string message)
    {
        var last = new Fields().With("event message", "abort", message);
        return (events.LastSite is { } site ? last.With("notes file line column", new[] { LastCall }, sites.NameOf(site.File), site.Line, site.Column) : last, message);
    }

    private object? WithShortNames(JsonNode? node) => node switch
    {
        JsonArray items => items.Select(WithShortNames).ToList(),
        JsonValue value when value.TryGetValue<string>(out var text) => program.Sources.ContainsKey(text) ? sites.NameOf(text) : TraceEvents.WithoutNativeStack(text),
        _ => node,
    };

    private Fields Manifest(string dotnet, int gpus, string ledger) => new()
    {
        ["format"] = Format,
        ["sharpcheck"] = PythonServer.Version,
        ["program"] = sites.NameOf(program.Name),
        ["devices"] = new { kind = "real", count = gpus },
        ["capture"] = "separate",
        ["versions"] = new { torchsharp = program.Version.Version, libtorch = program.Version.Libtorch, dotnet, system = Tools.Runtime },
        ["repairs"] = program.Repairs.Select(repair => new { message = repair.Message, line = repair.Line, column = repair.Column }),
        ["without_source"] = program.WithoutSource.Select(each => new { file = sites.NameOf(each.File), message = each.Message }),
        ["lifetimes"] = File.Exists(ledger) ? WithShortNames(JsonNode.Parse(File.ReadAllBytes(ledger))) : null,
        // As nodes, their text stays as it is, with any path in it.
        ["sources"] = new JsonObject(program.Sources.Where(each => sites.Files.Contains(each.Key)).ToList()
            .Select(each => KeyValuePair.Create(sites.NameOf(each.Key)!, (JsonNode?)each.Value))),
    };
}
