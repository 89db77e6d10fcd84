using Mono.Cecil;

namespace SharpCheck.Host.Running;

internal sealed record TorchSharpBuild(string Version, string Libtorch, string LibtorchPackage);

internal static class TorchSharpInspector
{
    private static readonly FileCache<TorchSharpBuild?> Known = new(Inspect);

    /// <summary>Reads the versions without running any of the build's code. Null if the file is not TorchSharp.</summary>
    public static TorchSharpBuild? Serve(string path) => Known.Of(path);

    private static TorchSharpBuild? Inspect(string path)
    {
        try
        {
            using var assembly = AssemblyDefinition.ReadAssembly(path);
            var libtorch = assembly.MainModule.GetType("TorchSharp.torch")?.Fields.FirstOrDefault(field => field.Name == "libtorchPackageVersion");
            return assembly.Name.Name == "TorchSharp" && libtorch?.Constant is string version
                ? new(assembly.Name.Version.ToString(3), string.Join('.', version.Split('.').Take(3)), version)
                : null;
        }
        catch (BadImageFormatException)
        {
            return null;
        }
    }
}
