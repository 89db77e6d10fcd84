using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Runtime.Loader;
using System.Text.Json;
using SharpCheck.Host.Running;
using SharpCheck.Host.Tapping;

namespace SharpCheck.Host.Separate;

/// <summary>
/// Runs a program in this process, on its own TorchSharp and libtorch, for a checker in another. It is started with
/// Separate.deps.json, so that .NET does not bind to the TorchSharp that lies beside the host.
/// </summary>
internal static class SeparateProcess
{
    /// <param name="requestFile">What <c>capture/separate/process.py</c> has written.</param>
    public static void Run(string requestFile)
    {
        var request = JsonDocument.Parse(File.ReadAllBytes(requestFile)).RootElement;
        Connection connection = new(request.Number("messages"), request.Number("answers"), request.Number("lifeline"), new(request.Text("window")!));
        // They were for the runtime, and the program is not to see them.
        Array.ForEach(request.Texts("hidden_variables"), name => Environment.SetEnvironmentVariable(name, null));
        // Windows would use a code page, and the checker reads UTF-8.
        if (OperatingSystem.IsWindows())
        {
            Console.SetOut(Console.IsOutputRedirected ? new StreamWriter(Console.OpenStandardOutput()) { AutoFlush = true } : Console.Out);
            Console.SetError(Console.IsErrorRedirected ? new StreamWriter(Console.OpenStandardError()) { AutoFlush = true } : Console.Error);
        }
        VirtualGpus? gpus;
        nint native;
        try
        {
            LoadWithNeighbours(request.Texts("libtorch"));
            gpus = request.Text("virtual_gpus") is { } library ? new(library, (int)request.Number("gpu_count")) : null;
            native = NativeLibrary.Load(request.Text("native")!);
            var guard = request.Text("pointer_guard");
            TorchSharpLoader.Load(request.Text("torchsharp")!, guard ?? request.Text("native")!, request.Texts("references"));
            if (guard is not null)
            {
                VirtualGpus.ExitAtTouch(TorchSharpLoader.Native, (int)request.Number("pointer_exit_code"));
            }
        }
        catch (Exception error) when (error is DllNotFoundException or BadImageFormatException or EntryPointNotFoundException)
        {
            connection.Tell("not loaded", error.Message);
            return;
        }
        RunLoaded(request, connection, new(native), gpus);
    }

    /// <summary>TorchSharp asks for some of those by name, such as cuDNN's, and has no folder of its own to look in.</summary>
    private static void LoadWithNeighbours(string[] libraries)
    {
        Array.ForEach(libraries, path => NativeLibrary.Load(path));
        AssemblyLoadContext.Default.ResolvingUnmanagedDll += (_, name) => name == TorchSharpLoader.NativeName ? 0 : libraries
            .SelectMany(path => Directory.EnumerateFiles(Path.GetDirectoryName(path)!))
            .Where(path => ProgramLoader.IsNamed(Path.GetFileName(path), name))
            .Select(NativeLibrary.Load)
            .FirstOrDefault();
    }

    /// <summary>To compile this loads TorchSharp.</summary>
    [MethodImpl(MethodImplOptions.NoInlining)]
    private static void RunLoaded(JsonElement request, Connection connection, Libtorch libtorch, VirtualGpus? gpus)
    {
        Recorder? recorder = null;
        var (hasOracle, isRank) = (request.GetProperty("oracle").GetBoolean(), request.TryGetProperty("lending_folder", out var lending) && lending.GetString() is not null);
        var layout = hasOracle || isRank ? TensorLayout.Find(libtorch) : null;
        if (hasOracle && layout is not null)
        {
            Blobs blobs = new();
            TensorReader reader = new(libtorch, blobs, areGpusVirtual: gpus is not null);
            recorder = new Recorder(connection, new(libtorch, layout, reader, blobs), reader, blobs, new(libtorch, gpus));
            Elements.Locator = reader.Locator;
        }
        if (isRank && layout is not null)
        {
            new RemoteJob(connection, libtorch, layout, recorder, lending.GetString()!).Join();
        }
        var gpuCount = libtorch.Setting("THSTorchCuda_device_count")?.Invoke() ?? 0;
        connection.Tell("started", RuntimeInformation.FrameworkDescription, $"{gpuCount}", $"{recorder is not null}");

        LeaveBreadcrumbs(request.GetProperty("progress"));
        Entry? entry = request.Text("runner") is { } runner ? new(runner, request.Text("request")!) : null;
        ProgramRunner.Run(request.Text("folder")!, request.Texts("arguments"), entry, recorder, ending =>
            connection.Tell("ended", ending.ToJson(), $"{ProgramThreads.HasGivenUp}"));
    }

    private static void LeaveBreadcrumbs(JsonElement layout)
    {
        var start = new SharedFile(layout.Text("path")!).Start;
        Stacks.Breadcrumb = new(start, start + (int)layout.Number("file_at"), (int)layout.Number("file_bytes"));
    }

    private static string? Text(this JsonElement owner, string name) => owner.GetProperty(name).GetString();

    private static long Number(this JsonElement owner, string name) => owner.GetProperty(name).GetInt64();

    private static string[] Texts(this JsonElement owner, string name) => [.. owner.GetProperty(name).EnumerateArray().Select(each => each.GetString()!)];
}
