using System.IO.MemoryMappedFiles;

namespace SharpCheck.Host.Separate;

/// <summary>A file that the checker has mapped too.</summary>
internal sealed class SharedFile
{
    // A view that is collected would be unmapped.
    private static readonly List<MemoryMappedViewAccessor> Views = [];

    public SharedFile(string path)
    {
        var file = new FileStream(path, FileMode.Open, FileAccess.ReadWrite, FileShare.ReadWrite | FileShare.Delete);
        Views.Add(MemoryMappedFile.CreateFromFile(file, null, 0, MemoryMappedFileAccess.ReadWrite, HandleInheritability.None, leaveOpen: false).CreateViewAccessor());
        (Start, Length) = (Views[^1].SafeMemoryMappedViewHandle.DangerousGetHandle(), file.Length);
    }

    public nint Start { get; }

    public long Length { get; }
}
