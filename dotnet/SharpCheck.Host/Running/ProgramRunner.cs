using System.Diagnostics;
using System.Reflection;
using SharpCheck.Host.Lifetimes;
using SharpCheck.Host.Tapping;
using SharpCheck.Host.Testing;
using SharpCheck.Host.Weaving;

namespace SharpCheck.Host.Running;

internal sealed record Crash(long Id, string Type, string Message, string? File, int? Line, int? Column);

/// <summary>What to run in place of Main: a class of the host with a static <c>Run(Assembly program, string request)</c>.</summary>
internal sealed record Entry(string Runner, string Request);

/// <summary>How a program ended: with an exit code, or with an exception that it did not catch.</summary>
internal sealed record Ending(int ExitCode, Crash? Exception)
{
    public string ToJson() => Exception is null ? FormattableString.Invariant($$"""{"exit_code": {{ExitCode}}, "exception": null}""") : Json.Write(this);
}

internal static class ProgramRunner
{
    private const int MainStackBytes = 16 << 20;

    /// <summary>Runs the program. <paramref name="ended"/> is called however it ends, and must leave the process.</summary>
    public static void Run(string folder, string[] arguments, Entry? entry, IListener? listener, Action<Ending> ended)
    {
        Tap.Start(new SavedSites(folder), listener);
        if (LifetimeSettings.Given is { } settings)
        {
            Tracker.Start(settings);
        }
        DistributedJob.Tracer = new DistributedTracer();
        Readouts.CopyOutput();
        var program = ProgramLoader.LoadProgram(folder, arguments);
        Assembly.SetEntryAssembly(program);
        AppDomain.CurrentDomain.ProcessExit += (_, _) => End(new(Environment.ExitCode, null));
        AppDomain.CurrentDomain.UnhandledException += (_, unhandled) => End(Describe((Exception)unhandled.ExceptionObject));

        // A thread that Python made would be a background thread, and so would every thread that the program starts.
        var main = new Thread(() => End(Invoke(program, arguments, entry)), MainStackBytes) { IsBackground = false };
        main.Start();
        main.Join();

        void End(Ending ending)
        {
            Console.Out.Flush();
            Console.Error.Flush();
            Tracker.Current?.Finish(isComplete: ending is { Exception: null, ExitCode: 0 });
            ended(ending);
        }
    }

    private static Ending Invoke(Assembly program, string[] arguments, Entry? entry)
    {
        var method = entry is null ? program.EntryPoint! : Type.GetType($"SharpCheck.Host.{entry.Runner}", throwOnError: true)!.GetMethod("Run")!;
        try
        {
            var result = entry is null ? CallMain(method, arguments) : method.Invoke(null, BindingFlags.DoNotWrapExceptions, null, [program, entry.Request], null);
            // `dotnet test` does not wait for the threads that a test leaves behind.
            if (method.DeclaringType != typeof(SuiteRunner))
            {
                ProgramThreads.WaitForAll();
            }
            return new(result as int? ?? Environment.ExitCode, null);
        }
        catch (Exception error)
        {
            return Describe(error);
        }
    }

    /// <summary>Reflection would put native frames in an exception's way, and Wine 8 cannot go on after it has crossed one.</summary>
    private static int? CallMain(MethodInfo main, string[] arguments)
    {
        var takesArguments = main.GetParameters().Length > 0;
        if (main.ReturnType == typeof(int))
        {
            return takesArguments ? main.CreateDelegate<Func<string[], int>>()(arguments) : main.CreateDelegate<Func<int>>()();
        }
        (takesArguments ? () => main.CreateDelegate<Action<string[]>>()(arguments) : main.CreateDelegate<Action>())();
        return null;
    }

    private static Ending Describe(Exception error)
    {
        // Tasks and static constructors wrap the exception that tells what happened.
        while (error is AggregateException or TypeInitializationException or TargetInvocationException && error.InnerException is { } inner)
        {
            error = inner;
        }
        var frame = new StackTrace(error, fNeedFileInfo: true).GetFrames()
            .FirstOrDefault(frame => frame.GetFileLineNumber() > 0 && frame.GetMethod() is { } method && Callbacks.IsWoven(method.Module.Assembly));
        return new(1, new(ObjectIds.Of(error), error.GetType().Name, error.Message, frame?.GetFileName(), frame?.GetFileLineNumber(), frame?.GetFileColumnNumber()));
    }
}
