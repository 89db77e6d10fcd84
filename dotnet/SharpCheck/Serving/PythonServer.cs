using System.Collections.Concurrent;
using System.ComponentModel;
using System.Diagnostics;
using System.Runtime.InteropServices;
using System.Text;
using System.Text.Json.Nodes;

namespace SharpCheck.Serving;

/// <summary>
/// The one Python process that serves this one: requests and replies are lines of JSON, paired by id. It ends when its
/// input does, which happens however this process ends. It has threads of its own, since callers block the pool's.
/// </summary>
internal sealed class PythonServer
{
    private const int LastWordsKept = 20;
    private static readonly TimeSpan Patience = TimeSpan.FromMinutes(1);
    private static readonly object Starting = new();
    private static PythonServer? shared;

    private readonly Process process;
    private readonly Thread complaints;
    private readonly ConcurrentQueue<string> lastWords = new();
    private readonly TaskCompletionSource<string?> greeting = new();
    private readonly ConcurrentDictionary<long, TaskCompletionSource<JsonNode?>> waiting = new();
    private long lastId;
    private volatile bool hasEnded;

    private PythonServer(Process process)
    {
        this.process = process;
        complaints = Follow(ReadComplaints);
        Follow(ReadReplies);
    }

    public static string Version { get; } = typeof(Oracle).Assembly.GetName().Version!.ToString(3);

    /// <summary>An IDE may run tests with no dotnet on PATH.</summary>
    public static string PathWithDotnet =>
        $"{Environment.GetEnvironmentVariable("PATH")}{Path.PathSeparator}{Path.GetFullPath("../../..", RuntimeEnvironment.GetRuntimeDirectory())}";

    public static PythonServer Shared
    {
        get
        {
            lock (Starting)
            {
                return shared is { hasEnded: false } ? shared : shared = PythonFinder.First(Environment.GetEnvironmentVariable, Start);
            }
        }
    }

    public static PythonServer Start(string python)
    {
        var start = new ProcessStartInfo(python, ["-m", "sharpcheck.cli.serve"])
        {
            RedirectStandardInput = true,
            RedirectStandardOutput = true,
            RedirectStandardError = true,
            StandardInputEncoding = new UTF8Encoding(false),
            StandardOutputEncoding = Encoding.UTF8,
            CreateNoWindow = true,
        };
        // A torch.py among the test's files must not be imported.
        start.Environment["PYTHONSAFEPATH"] = "1";
        start.Environment["PATH"] = PathWithDotnet;
        try
        {
            var server = new PythonServer(Process.Start(start)!);
            server.AwaitGreeting();
            return server;
        }
        catch (Win32Exception error)
        {
            throw new OracleException($"it cannot be started ({new Win32Exception(error.NativeErrorCode).Message})");
        }
    }

    public JsonNode Ask(JsonObject request)
    {
        var id = Interlocked.Increment(ref lastId);
        var reply = waiting[id] = new();
        request["id"] = id;
        try
        {
            lock (process)
            {
                process.StandardInput.WriteLine(request.ToJsonString());
            }
        }
        catch (IOException)
        {
            reply.TrySetResult(null);
        }
        return (hasEnded ? null : reply.Task.Result) ?? throw new OracleException(
            $"sharpcheck's Python process ended before it answered. Run `sharpcheck doctor`.\n{string.Join('\n', lastWords)}".TrimEnd());
    }

    private static Thread Follow(ThreadStart read)
    {
        var thread = new Thread(read) { IsBackground = true, Name = "sharpcheck" };
        // The context of whichever test came first would go on collecting its output.
        thread.UnsafeStart();
        return thread;
    }

    private void AwaitGreeting()
    {
        var answered = greeting.Task.Wait(Patience);
        if (answered && greeting.Task.Result == Version)
        {
            return;
        }
        process.Kill();
        complaints.Join(TimeSpan.FromSeconds(5));
        throw new OracleException(
            !answered ? "it does not answer"
            : greeting.Task.Result is { } other ? $"it has sharpcheck {other}"
            : lastWords.Any(line => line.Contains("No module named 'sharpcheck'")) ? "sharpcheck is not installed there"
            : lastWords.LastOrDefault() ?? "it ended without a word");
    }

    private void ReadReplies()
    {
        const string Greeting = "sharpcheck serves ";
        while (process.StandardOutput.ReadLine() is { } line)
        {
            if (!greeting.Task.IsCompleted)
            {
                // An environment's start-up hooks may print before it.
                if (line.StartsWith(Greeting, StringComparison.Ordinal))
                {
                    greeting.SetResult(line[Greeting.Length..]);
                }
            }
            else if (Parse(line) is { } reply && waiting.TryRemove((long)reply["id"]!, out var asker))
            {
                asker.TrySetResult(reply);
            }
        }
        hasEnded = true;
        greeting.TrySetResult(null);
        complaints.Join(TimeSpan.FromSeconds(1));
        foreach (var asker in waiting.Values)
        {
            asker.TrySetResult(null);
        }
    }

    /// <summary>Null for the half of a line that a killed server leaves.</summary>
    private static JsonNode? Parse(string line)
    {
        try
        {
            return JsonNode.Parse(line);
        }
        catch (System.Text.Json.JsonException)
        {
            return null;
        }
    }

    private void ReadComplaints()
    {
        while (process.StandardError.ReadLine() is { } line)
        {
            lastWords.Enqueue(line);
            if (lastWords.Count > LastWordsKept)
            {
                lastWords.TryDequeue(out _);
            }
            if (greeting.Task is { IsCompleted: true, Result: not null })
            {
                Console.Error.WriteLine(line);
            }
        }
    }
}
