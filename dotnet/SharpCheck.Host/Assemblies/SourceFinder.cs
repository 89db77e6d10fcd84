using System.Security.Cryptography;
using Microsoft.CodeAnalysis.Text;

namespace SharpCheck.Host.Assemblies;

/// <param name="Name">What reports call it.</param>
/// <param name="Text">Null if the file is gone, or is not the one that was compiled.</param>
internal sealed record SourceFile(string Url, string Name, SourceText? Text);

/// <summary>Finds the very text that an assembly was compiled from.</summary>
/// <param name="relativeTo">Files under this folder are named relative to it.</param>
internal sealed class SourceFinder(string assembly, string? relativeTo)
{
    private static readonly Guid Sha1 = new("ff1816ec-aa5e-4d10-87f7-6f4963833460");
    private static readonly Guid Md5 = new("406ea660-64cf-4c82-b6f0-42d48172a799");

    public SourceFile Find(SourceRecord source)
    {
        foreach (var path in Places(source.Url))
        {
            if (Contents(path) is { } contents && Hash(source.HashAlgorithm, contents).SequenceEqual(source.Hash))
            {
                return new(source.Url, NameOf(path), Decode(contents));
            }
        }
        return new(source.Url, NameOf(source.Url), source.Embedded is null ? null : Decode(source.Embedded));
    }

    /// <summary>A build may have been moved, or have had its paths mapped, so each tail of the path is tried above it.</summary>
    private IEnumerable<string> Places(string url)
    {
        if (Path.IsPathFullyQualified(url))
        {
            yield return url;
        }
        var parts = url.Split(['/', '\\'], StringSplitOptions.RemoveEmptyEntries);
        foreach (var start in new[] { Path.GetDirectoryName(assembly), relativeTo })
        {
            for (var folder = start; folder is not null; folder = Path.GetDirectoryName(folder))
            {
                for (var skipped = 0; skipped < parts.Length; skipped++)
                {
                    yield return Path.Combine([folder, .. parts[skipped..]]);
                }
            }
        }
    }

    private string NameOf(string path)
    {
        if (relativeTo is null || !Path.IsPathFullyQualified(path))
        {
            return path;
        }
        var relative = Path.GetRelativePath(relativeTo, path);
        return relative.StartsWith(".." + Path.DirectorySeparatorChar, StringComparison.Ordinal) ? Path.GetFullPath(path) : relative;
    }

    private static byte[]? Contents(string path)
    {
        try
        {
            return File.Exists(path) ? File.ReadAllBytes(path) : null;
        }
        catch (Exception error) when (error is IOException or UnauthorizedAccessException)
        {
            return null;
        }
    }

    private static byte[] Hash(Guid algorithm, byte[] contents) =>
        algorithm == Sha1 ? SHA1.HashData(contents) : algorithm == Md5 ? MD5.HashData(contents) : SHA256.HashData(contents);

    private static SourceText Decode(byte[] contents) => SourceText.From(contents, contents.Length);
}
