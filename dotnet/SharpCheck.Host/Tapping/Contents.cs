using SharpCheck.Host.Weaving;

namespace SharpCheck.Host.Tapping;

/// <summary>Says where to find the bytes that a call saves or loads, without moving the program's stream.</summary>
internal sealed class Contents
{
    private readonly object source;
    private readonly long start;
    private readonly bool isSaving;

    private Contents(object source, long start, bool isSaving) => (this.source, this.start, this.isSaving) = (source, start, isSaving);

    public static Contents? Before(CallSite site, object?[] arguments)
    {
        if (site.Name is not ("save" or "Save" or "save_state_dict" or "load" or "Load" or "load_state_dict") && !VisionRules.UsesFile(site.Name)
            && !site.Type.StartsWith($"{TapRules.PyBridge}.", StringComparison.Ordinal))
        {
            return null;
        }
        var isSaving = site.Name.StartsWith("save", StringComparison.OrdinalIgnoreCase) || site.Name is "PickleStateDict" or "write_png" or "write_image";
        return arguments.Select(Underlying).FirstOrDefault(each => each is not null) switch
        {
            // The checker's working folder need not be the program's.
            string { Length: > 0 } path when !path.Contains('\0') => new(Path.GetFullPath(path), 0, isSaving),
            Stream { CanSeek: true } stream and (FileStream or MemoryStream) => new(stream, stream.Position, isSaving),
            byte[] bytes => new(bytes, 0, isSaving),
            _ => null,
        };
    }

    /// <summary>A file's path or the bytes themselves, where they start, and where they end if that is known.</summary>
    public (object Source, long Start, long? End) After()
    {
        long? end = null;
        if (isSaving && source is Stream { CanSeek: true } open)
        {
            open.Flush();
            end = open.Position;
        }
        return (source switch { FileStream file => file.Name, MemoryStream memory => memory.ToArray(), _ => source }, start, end);
    }

    private static object? Underlying(object? argument) => argument switch
    {
        BinaryReader reader => reader.BaseStream,
        BinaryWriter writer => writer.BaseStream,
        _ => argument is (string or Stream or byte[]) ? argument : null,
    };
}
