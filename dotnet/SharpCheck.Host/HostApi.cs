using System.Reflection;
using System.Runtime.InteropServices;
using SharpCheck.Host.Running;
using SharpCheck.Host.Tapping;
using SharpCheck.Host.Weaving;

namespace SharpCheck.Host;

/// <summary>All that a worker of the shared capture calls. Strings go in and JSON comes out, so no .NET object outlives a call.</summary>
public static class HostApi
{
    private const BindingFlags Hidden = BindingFlags.NonPublic | BindingFlags.Static;

    /// <summary>pythonnet would load every public type of each new assembly, in case Python imports it.</summary>
    static HostApi() =>
        AppDomain.CurrentDomain.AssemblyLoad -= PythonnetType("AssemblyManager").GetField("lhandler", Hidden)?.GetValue(null) as AssemblyLoadEventHandler;

    public static string RuntimeVersion() => RuntimeInformation.FrameworkDescription;

    /// <summary>Has the slow parts of <see cref="Run"/> compiled while the worker waits. It touches neither TorchSharp nor the console.</summary>
    public static void WarmUp()
    {
        ProgramLayout.Parse("""{"woven": [{"name": "", "path": ""}], "app": null}""");
        new Ending(0, null).ToJson();
        _ = new System.Diagnostics.StackTrace(fNeedFileInfo: true);
    }

    public static void LoadTorchSharp(string assemblyPath, string nativePath, string[] references) => TorchSharpLoader.Load(assemblyPath, nativePath, references);

    /// <summary>How many GPUs TorchSharp sees. It is also the first call through its native library.</summary>
    public static int DeviceCount() => TorchSharp.torch.cuda.device_count();

    public static void Join(int rank, int localRank, int worldSize, Func<string, Func<string?>?, string?> serve) =>
        DistributedJob.Current = new(rank, localRank, worldSize, serve);

    public static void LocateElementsWith(long locator) => Elements.Locator = (nint)locator;

    public static void LeaveBreadcrumbs(long place, long file, int fileBytes) => Stacks.Breadcrumb = new((nint)place, (nint)file, fileBytes);

    /// <summary>.NET keeps a copy of the environment, which is older than the job if the worker was a spare.</summary>
    public static void SetEnvironment(string[] names, string[] values)
    {
        foreach (var name in Environment.GetEnvironmentVariables().Keys.Cast<string>().Except(names))
        {
            Environment.SetEnvironmentVariable(name, null);
        }
        foreach (var (name, value) in names.Zip(values))
        {
            Environment.SetEnvironmentVariable(name, value);
        }
    }

    public static bool HasLeftThreads() => ProgramThreads.HasGivenUp;

    public static string Position() => $"{Stacks.Anchor.File}\n{Stacks.Anchor.Line}\n{Stacks.Anchor.Column}";

    /// <summary>Runs the program in a folder. The listener is the address of a C function, or 0.</summary>
    public static void Run(string folder, string[] arguments, string? entry, string? request, long listener, Action<string> ended)
    {
        KeepPythonAtExit();
        var checker = listener == 0 ? null : new SharedListener((nint)listener);
        ProgramRunner.Run(folder, arguments, entry is null ? null : new(entry, request!), checker, ending => ended(ending.ToJson()));
    }

    /// <summary>At <c>Environment.Exit</c> pythonnet would shut itself down before the program's end has been reported.</summary>
    private static void KeepPythonAtExit()
    {
        AppDomain.CurrentDomain.ProcessExit -= PythonnetType("PythonEngine").GetMethod("OnProcessExit", Hidden)?.CreateDelegate<EventHandler>();
    }

    private static Type PythonnetType(string name) =>
        AppDomain.CurrentDomain.GetAssemblies().Single(each => each.GetName().Name == "Python.Runtime").GetType($"Python.Runtime.{name}", throwOnError: true)!;
}
