using System.Collections;
using System.Reflection;
using System.Runtime.CompilerServices;
using System.Text.Json.Nodes;
using SharpCheck.Carrying;

namespace SharpCheck.Serving;

/// <summary>One finished comparison, and what it means for the test that asked for it.</summary>
internal sealed record Run(Report Report, string EscapedOutput, Thrown? Thrown, Action<string> Print)
{
    public static Run Body(Delegate body, OracleOptions? options)
    {
        ArgumentNullException.ThrowIfNull(body);
        if (body.GetInvocationList().Any(part => part is Action && part.Method.IsDefined(typeof(AsyncStateMachineAttribute))))
        {
            throw new OracleException("The body is async void, so nothing can wait for its end. Pass it as a Func<Task>.");
        }
        var parcel = BodyWriter.Pack(body);
        var request = Request(options);
        request["body"] = Convert.ToBase64String(parcel.Bytes);
        request["test"] = Names.OfTest(body.Method);
        request["program"] = IsInWorker ? null : FileOf(parcel.Assembly);
        return Send(request, parcel.Print ?? Console.WriteLine);
    }

    public static Run Program(string path, OracleOptions? options)
    {
        ArgumentException.ThrowIfNullOrEmpty(path);
        var request = Request(options);
        request["program"] = Find(path);
        return Send(request, Console.WriteLine);
    }

    /// <summary>Throws for every verdict but one.</summary>
    public void Demand()
    {
        if (EscapedOutput.Length > 0)
        {
            Print(EscapedOutput.TrimEnd('\n'));
        }
        switch (Report.Verdict)
        {
            case Verdict.Agrees when Report.Findings.Count + Report.Unchecked.Count > 0:
                Print(Report.ToString());
                break;
            case Verdict.Agrees:
                break;
            case Verdict.Differs:
                throw new DifferenceException(Report);
            case Verdict.Failed when Thrown is { IsAssertion: true } && Thrown.Rebuild() is { } assertion:
                throw assertion;
            default:
                throw new OracleException(Report, Thrown?.Rebuild());
        }
    }

    /// <summary>There, the program's assemblies are woven copies, and the server knows the originals.</summary>
    private static bool IsInWorker => AppDomain.CurrentDomain.GetAssemblies().Any(each => each.GetName().Name == "SharpCheck.Host")
        && Environment.GetEnvironmentVariable("SHARPCHECK_OUTER_RUN") is not null;

    private static string Find(string path)
    {
        List<string> folders = [Environment.CurrentDirectory];
        for (var folder = AppContext.BaseDirectory; !string.IsNullOrEmpty(folder); folder = Path.GetDirectoryName(folder))
        {
            folders.Add(folder);
        }
        return folders.Select(folder => Path.GetFullPath(path, folder)).FirstOrDefault(Path.Exists) ?? Path.GetFullPath(path);
    }

    private static string FileOf(Assembly assembly) => assembly.Location is { Length: > 0 } file ? file : throw new OracleException(
        $"The body is in {assembly.GetName().Name}, which has no file for a worker to load. Call Oracle from a project that is built to a .dll.");

    private static JsonObject Request(OracleOptions? options)
    {
        options ??= new();
        if (options is { RealDevices: true, Devices: not null })
        {
            throw new OracleException("Devices counts virtual GPUs, so it cannot be set together with RealDevices.");
        }
        var environment = Environment.GetEnvironmentVariables().Cast<DictionaryEntry>();
        return new()
        {
            ["devices"] = options.RealDevices ? JsonValue.Create("real") : JsonValue.Create(options.Devices),
            ["capture"] = options.Capture?.ToString().ToLowerInvariant(),
            ["ranks"] = options.Ranks,
            ["strict"] = options.Strict,
            ["fail_on_leaks"] = options.FailOnLeaks,
            ["gpu_memory"] = options.GpuMemory,
            ["timeout"] = options.Timeout == Timeout.InfiniteTimeSpan ? null : options.Timeout?.TotalSeconds,
            ["accept"] = new JsonArray([.. options.Accept.Select(name => (JsonNode?)name)]),
            ["arguments"] = new JsonArray([.. options.Arguments.Select(argument => (JsonNode?)argument)]),
            ["against"] = options.Against is null ? null : Find(options.Against),
            ["map"] = new JsonArray([.. options.Map.Select(entry => (JsonNode?)entry)]),
            ["directory"] = Environment.CurrentDirectory,
            ["environment"] = new JsonObject(environment.Select(each => KeyValuePair.Create((string)each.Key, (JsonNode?)(string?)each.Value)))
            {
                ["PATH"] = PythonServer.PathWithDotnet,
            },
        };
    }

    private static Run Send(JsonObject request, Action<string> print)
    {
        var reply = PythonServer.Shared.Ask(request);
        return reply["error"] is { } error
            ? throw new OracleException((string)error!)
            : new(new Report(reply), (string)reply["printed"]!, reply["thrown"] is { } thrown ? Thrown.From(thrown) : null, print);
    }
}
