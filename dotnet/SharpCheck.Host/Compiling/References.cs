using Microsoft.CodeAnalysis;

namespace SharpCheck.Host.Compiling;

/// <summary>Roslyn keeps what it has learned of an assembly for as long as it is given the same reference.</summary>
internal static class References
{
    private static readonly FileCache<MetadataReference> Known = new(path => MetadataReference.CreateFromFile(path));

    public static MetadataReference Of(string path) => Known.Of(path);
}
