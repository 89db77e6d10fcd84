using System.Reflection;
using System.Runtime.InteropServices;
using System.Runtime.Loader;
using SharpCheck.Host.Tapping;
using SharpCheck.Host.Weaving;

namespace SharpCheck.Host.Running;

/// <summary>The program has a context of its own, so that it gets its own version of whatever the host also uses.</summary>
internal sealed class ProgramLoader(string folder, ProgramLayout layout) : AssemblyLoadContext("program")
{
    private const string SatelliteSuffix = ".resources";
    private static readonly string Framework = Path.GetDirectoryName(typeof(object).Assembly.Location)!;
    private readonly Dictionary<string, string> managed = new(layout.App?.Managed ?? [], StringComparer.OrdinalIgnoreCase);

    public static ProgramLoader? Current { get; private set; }

    /// <summary>Loads what has been saved in the folder, and returns the program's own assembly.</summary>
    public static Assembly LoadProgram(string folder, string[] arguments)
    {
        var layout = ProgramLayout.Load(folder);
        var context = Current = new ProgramLoader(folder, layout);
        var woven = layout.Woven.Select(file => context.LoadFromAssemblyPath(Path.Combine(folder, file.Path))).ToList();
        woven.ForEach(Callbacks.AddWoven);
        ProgramSurroundings.Set(layout.App, woven, arguments);
        return woven[0];
    }

    /// <summary>Null if the program does not bring it.</summary>
    public Assembly? Own(AssemblyName name) => PathOf(name) is { } path ? LoadFromAssemblyPath(path) : null;

    public IntPtr OwnNative(string name)
    {
        var path = layout.App?.Native.FirstOrDefault(path => IsNamed(Path.GetFileName(path), name));
        return path is null ? IntPtr.Zero : NativeLibrary.Load(path);
    }

    // The host and the program must share these, whichever versions the program was built against.
    protected override Assembly? Load(AssemblyName name) => name.Name switch
    {
        "TorchSharp" => Default.LoadFromAssemblyName(new(name.Name)),
        "SharpCheck" => Default.LoadFromAssemblyPath(HostFiles.SharpCheck),
        "SharpCheck.Host" => typeof(ProgramLoader).Assembly,
        _ => Own(name),
    };

    protected override IntPtr LoadUnmanagedDll(string name) => name == TorchSharpLoader.NativeName ? TorchSharpLoader.Native : OwnNative(name);

    private string? PathOf(AssemblyName name)
    {
        var simple = name.Name ?? "";
        if (name.CultureName is { Length: > 0 } culture && simple.EndsWith(SatelliteSuffix, StringComparison.Ordinal))
        {
            return managed.TryGetValue(simple[..^SatelliteSuffix.Length], out var parent)
                && Path.Combine(Path.GetDirectoryName(parent)!, culture, simple + ".dll") is var satellite && File.Exists(satellite)
                ? satellite
                : null;
        }
        if (layout.Woven.FirstOrDefault(file => simple.Equals(file.Name, StringComparison.OrdinalIgnoreCase)) is { } woven)
        {
            return Path.Combine(folder, woven.Path);
        }
        return managed.TryGetValue(simple, out var path) && !IsInFramework(path) ? path : null;
    }

    /// <summary>As under .NET's own host, the framework's copy is taken unless the application's is newer.</summary>
    private static bool IsInFramework(string path) =>
        Path.Combine(Framework, Path.GetFileName(path)) is var shared && File.Exists(shared)
        && AssemblyName.GetAssemblyName(shared).Version >= AssemblyName.GetAssemblyName(path).Version;

    public static bool IsNamed(string file, string name) =>
        file == name || file == "lib" + name || Path.GetFileNameWithoutExtension(file) is var stem && (stem == name || stem == "lib" + name);
}
