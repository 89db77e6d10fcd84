using System.Collections.Concurrent;
using Microsoft.CodeAnalysis;

namespace SharpCheck.Host.Compiling;

/// <summary>Roslyn keeps what it has learned of an assembly for as long as it is given the same reference.</summary>
internal static class References
{
    private static readonly ConcurrentDictionary<string, (DateTime Written, long Length, MetadataReference Reference)> Known = new();

    public static MetadataReference Of(string path)
    {
        var file = new FileInfo(path);
        if (!Known.TryGetValue(path, out var known) || (known.Written, known.Length) != (file.LastWriteTimeUtc, file.Length))
        {
            Known[path] = known = (file.LastWriteTimeUtc, file.Length, MetadataReference.CreateFromFile(path));
        }
        return known.Reference;
    }
}
