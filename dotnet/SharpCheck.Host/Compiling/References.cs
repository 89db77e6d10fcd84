using Microsoft.CodeAnalysis;

namespace SharpCheck.Host.Compiling;

/// <summary>Roslyn keeps what it has learned of an assembly for as long as it is given the same reference.</summary>
internal static class References
{
    private static readonly FileCache<MetadataReference> Known = new(path => MetadataReference.CreateFromFile(path));

    /// <summary>The assemblies of .NET itself. On Windows their folder also has native libraries.</summary>
    public static string[] Framework { get; } =
    [
        .. ((string)AppContext.GetData("TRUSTED_PLATFORM_ASSEMBLIES")!).Split(Path.PathSeparator)
            .Where(path => Path.GetDirectoryName(path) == Path.GetDirectoryName(typeof(object).Assembly.Location)),
    ];

    public static MetadataReference Of(string path) => Known.Of(path);
}
