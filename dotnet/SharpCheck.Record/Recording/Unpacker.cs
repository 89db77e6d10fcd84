using System.Buffers;
using MessagePack;

namespace SharpCheck.Record.Recording;

/// <summary>A value that <c>WordPacker</c> has marked with its kind.</summary>
internal sealed record Marked(int Code, object? Content);

/// <summary>Reads the host's MessagePack as arrays, dictionaries and plain values.</summary>
internal static class Unpacker
{
    public static object? Unpack(byte[] bytes)
    {
        MessagePackReader reader = new(bytes);
        return Read(ref reader);
    }

    private static object? Read(ref MessagePackReader reader)
    {
        switch (reader.NextMessagePackType)
        {
            case MessagePackType.Array:
                var items = new object?[reader.ReadArrayHeader()];
                for (var at = 0; at < items.Length; at++)
                {
                    items[at] = Read(ref reader);
                }
                return items;
            case MessagePackType.Map:
                OrderedDictionary<object, object?> entries = [];
                for (var left = reader.ReadMapHeader(); left > 0; left--)
                {
                    entries.Add(Read(ref reader)!, Read(ref reader));
                }
                return entries;
            case MessagePackType.Extension: return new Marked(reader.ReadExtensionFormatHeader().TypeCode, Read(ref reader));
            case MessagePackType.Integer when reader.NextCode == MessagePackCode.UInt64: return reader.ReadUInt64();
            case MessagePackType.Integer: return reader.ReadInt64();
            case MessagePackType.Float: return reader.ReadDouble();
            case MessagePackType.Boolean: return reader.ReadBoolean();
            case MessagePackType.Binary: return reader.ReadBytes()!.Value.ToArray();
            default: return reader.ReadString();
        }
    }
}
