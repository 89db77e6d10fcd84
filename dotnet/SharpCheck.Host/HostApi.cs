using System.Runtime.InteropServices;
using System.Text.Json;
using System.Text.Json.Serialization;
using SharpCheck.Host.Compiling;
using SharpCheck.Host.Running;
using SharpCheck.Host.Tapping;
using SharpCheck.Host.Weaving;

namespace SharpCheck.Host;

/// <summary>All that Python calls. Strings go in and JSON comes out, so no .NET object outlives a call.</summary>
public static class HostApi
{
    private static readonly JsonSerializerOptions Style = new()
    {
        PropertyNamingPolicy = JsonNamingPolicy.SnakeCaseLower,
        Converters = { new JsonStringEnumConverter(JsonNamingPolicy.SnakeCaseLower) },
    };

    private static WovenProgram? prepared;

    public static string RuntimeVersion() => RuntimeInformation.FrameworkDescription;

    public static string InspectTorchSharp(string path) => JsonSerializer.Serialize(TorchSharpLoader.Inspect(path), Style);

    public static void LoadTorchSharp(string assemblyPath, string nativePath, string[] references) =>
        TorchSharpLoader.Load(assemblyPath, nativePath, references);

    /// <summary>How many GPUs TorchSharp sees. It is also the first call through its native library.</summary>
    public static int DeviceCount() => TorchSharp.torch.cuda.device_count();

    /// <summary>Compiles and weaves the program for <see cref="Run"/>. Returns its errors and its call sites.</summary>
    public static string Prepare(string source, string path, string torchSharpPath, string[] references, bool tapped)
    {
        var compiled = ProgramCompiler.Compile(source, path, [torchSharpPath, Path.Combine(Path.GetDirectoryName(typeof(HostApi).Assembly.Location)!, "SharpCheck.dll"), .. references]);
        prepared = compiled.Image is null ? null : Weaver.Weave(compiled, torchSharpPath, references, tapped);
        return JsonSerializer.Serialize(new { compiled.Errors, Sites = prepared?.Sites ?? [] }, Style);
    }

    /// <summary>The listener returns whether it wants the call stack of the event that it was given.</summary>
    public static void Run(string[] arguments, Func<string, bool> listener, Action<string> ended)
    {
        var program = prepared ?? throw new InvalidOperationException("No program has been prepared.");
        Tap.Start(program.Sites, listener);
        ProgramRunner.Run(program, arguments, ending => ended(JsonSerializer.Serialize(ending, Style)));
    }
}
