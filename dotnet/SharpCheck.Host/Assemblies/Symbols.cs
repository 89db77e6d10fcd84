using System.IO.Compression;
using System.Reflection.Metadata;
using System.Reflection.PortableExecutable;
using System.Text;

namespace SharpCheck.Host.Assemblies;

/// <summary>A source file as the compiler recorded it.</summary>
internal sealed record SourceRecord(string Url, Guid HashAlgorithm, byte[] Hash, byte[]? Embedded);

/// <summary>What a portable PDB tells of how its assembly was compiled.</summary>
/// <param name="Path">Null if it is embedded in the assembly.</param>
/// <param name="References">The file name of each reference, with its aliases.</param>
internal sealed record Symbols(
    string? Path, IReadOnlyList<SourceRecord> Sources, Dictionary<string, string> Options, IReadOnlyList<(string File, string[] Aliases)> References)
{
    private static readonly Guid EmbeddedSource = new("0E8A571B-6926-466E-B4AD-8AB04611F5FE");
    private static readonly Guid CompilationOptions = new("B5FEEC05-8CD0-4A83-96DA-466284BB4BD8");
    private static readonly Guid CompilationReferences = new("7E4D4708-096E-4C5C-AEDA-CB10BA6A740D");

    // Its kind, its time stamp, its size and its MVID.
    private const int ReferenceTailBytes = 1 + 4 + 4 + 16;

    /// <summary>Null if the assembly has no portable symbols, or those beside it are from another build.</summary>
    public static Symbols? Of(string assembly)
    {
        try
        {
            using var image = new PEReader(File.OpenRead(assembly));
            if (!image.TryOpenAssociatedPortablePdb(assembly, path => File.Exists(path) ? File.OpenRead(path) : null, out var provider, out var found))
            {
                return null;
            }
            using (provider)
            {
                var reader = provider!.GetMetadataReader();
                return new(found, [.. reader.Documents.Select(each => ReadSource(reader, each))], ReadOptions(reader), ReadReferences(reader));
            }
        }
        catch (Exception error) when (error is BadImageFormatException or IOException or InvalidDataException or UnauthorizedAccessException)
        {
            return null;
        }
    }

    private static SourceRecord ReadSource(MetadataReader reader, DocumentHandle handle)
    {
        var document = reader.GetDocument(handle);
        var embedded = Blob(reader, handle, EmbeddedSource) is { } blob ? Unpack(blob) : null;
        return new(reader.GetString(document.Name), reader.GetGuid(document.HashAlgorithm), reader.GetBlobBytes(document.Hash), embedded);
    }

    private static byte[] Unpack(BlobReader blob)
    {
        var isDeflated = blob.ReadInt32() != 0;
        var content = blob.ReadBytes(blob.RemainingBytes);
        if (!isDeflated)
        {
            return content;
        }
        using MemoryStream plain = new();
        using DeflateStream deflated = new(new MemoryStream(content), CompressionMode.Decompress);
        deflated.CopyTo(plain);
        return plain.ToArray();
    }

    private static Dictionary<string, string> ReadOptions(MetadataReader reader)
    {
        Dictionary<string, string> options = [];
        for (var blob = Blob(reader, EntityHandle.ModuleDefinition, CompilationOptions) ?? default; blob.RemainingBytes > 0;)
        {
            options[ReadText(ref blob)] = ReadText(ref blob);
        }
        return options;
    }

    private static List<(string, string[])> ReadReferences(MetadataReader reader)
    {
        List<(string, string[])> references = [];
        for (var blob = Blob(reader, EntityHandle.ModuleDefinition, CompilationReferences) ?? default; blob.RemainingBytes > 0;)
        {
            references.Add((ReadText(ref blob), ReadText(ref blob).Split(',', StringSplitOptions.RemoveEmptyEntries)));
            blob.Offset += ReferenceTailBytes;
        }
        return references;
    }

    private static string ReadText(ref BlobReader blob) => Encoding.UTF8.GetString(blob.ReadBytes(blob.IndexOf(0) + 1)).TrimEnd('\0');

    private static BlobReader? Blob(MetadataReader reader, EntityHandle owner, Guid kind) =>
        reader.GetCustomDebugInformation(owner)
            .Select(reader.GetCustomDebugInformation)
            .Where(each => reader.GetGuid(each.Kind) == kind)
            .Select(each => (BlobReader?)reader.GetBlobReader(each.Value))
            .FirstOrDefault();
}
