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

    public static void LoadTorchSharp(string assemblyPath, string nativePath) => TorchSharpLoader.Load(assemblyPath, nativePath);

    /// <summary>How many GPUs TorchSharp sees. It is also the first call through its native library.</summary>
    public static int DeviceCount() => TorchSharp.torch.cuda.device_count();

    /// <summary>Compiles and weaves the program for <see cref="Run"/>. Returns its errors and its call sites.</summary>
    public static string Prepare(string source, string path, string torchSharpPath, bool tapped)
    {
        var compiled = ProgramCompiler.Compile(source, path, torchSharpPath);
        prepared = compiled.Image is null ? null : Weaver.Weave(compiled, torchSharpPath, tapped);
        return JsonSerializer.Serialize(new { compiled.Errors, Sites = prepared?.Sites ?? [] }, Style);
    }

    public static void Run(string[] arguments, Action<string> listener, Action<string> ended)
    {
        var program = prepared ?? throw new InvalidOperationException("No program has been prepared.");
        Tap.Start(program.Sites, listener);
        ProgramRunner.Run(program.Image, arguments, ending => ended(JsonSerializer.Serialize(ending, Style)));
    }
}
