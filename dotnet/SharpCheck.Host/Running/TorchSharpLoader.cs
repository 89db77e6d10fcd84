using System.Reflection;
using System.Runtime.InteropServices;
using System.Runtime.Loader;
using SharpCheck.Host.Lifetimes;
using SharpCheck.Host.Weaving;

namespace SharpCheck.Host.Running;

/// <summary>Loads one build of TorchSharp, bound to the libtorch that is already loaded.</summary>
internal static class TorchSharpLoader
{
    public const string NativeName = "LibTorchSharp";

    public static IntPtr Native { get; private set; }

    /// <summary>It is loaded from a stream, and so does not know its own place.</summary>
    public static string AssemblyPath { get; private set; } = "";

    /// <summary>Whether it tells of its tensors' lives.</summary>
    public static bool IsWoven { get; private set; }

    public static void Load(string assemblyPath, string nativePath, string[] references)
    {
        AssemblyPath = assemblyPath;
        Native = NativeLibrary.Load(nativePath);
        var context = AssemblyLoadContext.Default;
        Assembly? torchSharp = null;
        // The host was compiled against one version, and must get this one whatever its number.
        context.Resolving += (_, name) => name.Name == "TorchSharp" ? torchSharp : ProgramLoader.Current?.Own(name) ?? Dependency(name);
        // From a stream it has no folder, so .NET cannot find a second libtorch beside it.
        torchSharp = context.LoadFromStream(new MemoryStream(ImageOf(assemblyPath)));
        // .NET's own search would find TorchSharp's library by its name, and pass over the one that stands before it.
        NativeLibrary.SetDllImportResolver(torchSharp, (name, _, _) => name == NativeName ? Native : IntPtr.Zero);
        context.ResolvingUnmanagedDll += (_, name) => name == NativeName ? Native : ProgramLoader.Current?.OwnNative(name) ?? IntPtr.Zero;

        Assembly? Dependency(AssemblyName name) =>
            (name.Name == "SharpCheck" ? [] : references.Append(assemblyPath)).Append(typeof(TorchSharpLoader).Assembly.Location)
                .Select(neighbour => Path.Combine(Path.GetDirectoryName(neighbour)!, name.Name + ".dll"))
                .Where(File.Exists)
                .Select(context.LoadFromAssemblyPath)
                .FirstOrDefault();
    }

    private static byte[] ImageOf(string path)
    {
        LifetimeSettings.Take();
        var original = File.ReadAllBytes(path);
        var woven = LifetimeSettings.Given is { File: not null } settings ? TorchSharpWeaver.Cached(path, original, settings.Cache) : null;
        IsWoven = woven is not null;
        return woven ?? original;
    }
}
