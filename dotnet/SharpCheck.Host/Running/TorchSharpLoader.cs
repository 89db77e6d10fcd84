using System.Reflection;
using System.Runtime.InteropServices;
using System.Runtime.Loader;
using Mono.Cecil;

namespace SharpCheck.Host.Running;

internal sealed record TorchSharpBuild(string Version, string Libtorch);

/// <summary>Loads one build of TorchSharp, bound to the libtorch that Python has already loaded.</summary>
internal static class TorchSharpLoader
{
    /// <summary>Reads the versions without running any of the build's code. Null if the file is not TorchSharp.</summary>
    public static TorchSharpBuild? Inspect(string path)
    {
        try
        {
            using var assembly = AssemblyDefinition.ReadAssembly(path);
            var libtorch = assembly.MainModule.GetType("TorchSharp.torch")?.Fields.FirstOrDefault(field => field.Name == "libtorchPackageVersion");
            return assembly.Name.Name == "TorchSharp" && libtorch?.Constant is string version
                ? new(assembly.Name.Version.ToString(3), version)
                : null;
        }
        catch (BadImageFormatException)
        {
            return null;
        }
    }

    public static void Load(string assemblyPath, string nativePath, string[] references)
    {
        var native = NativeLibrary.Load(nativePath);
        var context = AssemblyLoadContext.Default;
        // From a stream it has no folder, so .NET cannot find a second libtorch beside it.
        using var image = File.OpenRead(assemblyPath);
        var torchSharp = context.LoadFromStream(image);
        context.ResolvingUnmanagedDll += (_, name) => name == "LibTorchSharp" ? native : IntPtr.Zero;
        // The host was compiled against one version, and must get this one whatever its number.
        context.Resolving += (_, name) => name.Name == "TorchSharp" ? torchSharp : Dependency(name);

        Assembly? Dependency(AssemblyName name) =>
            references.Concat([assemblyPath, typeof(TorchSharpLoader).Assembly.Location])
                .Select(neighbour => Path.Combine(Path.GetDirectoryName(neighbour)!, name.Name + ".dll"))
                .Where(File.Exists)
                .Select(context.LoadFromAssemblyPath)
                .FirstOrDefault();
    }
}
