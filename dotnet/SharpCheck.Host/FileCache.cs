using System.Collections.Concurrent;

namespace SharpCheck.Host;

/// <summary>Keeps what has been read of a file until the file changes.</summary>
internal sealed class FileCache<T>(Func<string, T> read)
{
    private readonly ConcurrentDictionary<string, Entry> known = new();

    public T Of(string path)
    {
        // A link's own time and length say nothing of its target.
        var file = (FileInfo?)File.ResolveLinkTarget(path, returnFinalTarget: true) ?? new FileInfo(path);
        if (!known.TryGetValue(path, out var entry) || entry.Written != file.LastWriteTimeUtc || entry.Length != file.Length)
        {
            known[path] = entry = new(file.LastWriteTimeUtc, file.Length, read(path));
        }
        return entry.Value;
    }

    private sealed record Entry(DateTime Written, long Length, T Value);
}
