using System.Buffers.Binary;
using System.Text;

namespace SharpCheck.Host.Separate;

/// <summary>Writes MessagePack whose lengths are filled in afterwards, which the libraries for it cannot do.</summary>
internal sealed class Packer
{
    private const byte Array32 = 0xdd, Map32 = 0xdf, Extension32 = 0xc9;
    private byte[] bytes = new byte[1 << 12];
    private int count;

    public ReadOnlySpan<byte> Written => bytes.AsSpan(0, count);

    public void Clear(int keep = 0) => count = keep;

    public void Null() => Take(0xc0, 0);

    public void Flag(bool value) => Take(value ? (byte)0xc3 : (byte)0xc2, 0);

    public void Integer(long value)
    {
        if (value is >= -32 and < 128)
        {
            Take((byte)value, 0);
        }
        else
        {
            BinaryPrimitives.WriteInt64BigEndian(Take(0xd3, 8), value);
        }
    }

    public void Unsigned(long bits) => BinaryPrimitives.WriteInt64BigEndian(Take(0xcf, 8), bits);

    public void Real(long bits) => BinaryPrimitives.WriteInt64BigEndian(Take(0xcb, 8), bits);

    public void Text(ReadOnlySpan<char> text) => Encoding.UTF8.GetBytes(text, Sized(0xdb, Encoding.UTF8.GetByteCount(text)));

    public void Bytes(ReadOnlySpan<byte> content) => content.CopyTo(Sized(0xc6, content.Length));

    public void Integers(ReadOnlySpan<long> values)
    {
        List(values.Length);
        foreach (var value in values)
        {
            Integer(value);
        }
    }

    /// <summary>Its items follow. Returns its place, for <see cref="Count"/>.</summary>
    public int List(int length = 0) => Begin(Array32, length, 0);

    public int Map() => Begin(Map32, 0, 0);

    public void Count(int place, int length) => BinaryPrimitives.WriteInt32BigEndian(bytes.AsSpan(place), length);

    /// <summary>Its content follows, up to <see cref="EndExtension"/>.</summary>
    public int Extension(int code)
    {
        var place = Begin(Extension32, 0, 1);
        bytes[count - 1] = (byte)code;
        return place;
    }

    public void EndExtension(int place) => Count(place, count - place - 5);

    public void Append(Packer other) => other.Written.CopyTo(Room(other.count));

    private int Begin(byte tag, int length, int more)
    {
        BinaryPrimitives.WriteInt32BigEndian(Take(tag, 4 + more), length);
        return count - 4 - more;
    }

    private Span<byte> Sized(byte tag, int length)
    {
        Begin(tag, length, 0);
        return Room(length);
    }

    private Span<byte> Take(byte tag, int length)
    {
        var room = Room(1 + length);
        room[0] = tag;
        return room[1..];
    }

    private Span<byte> Room(int length)
    {
        if (count + length > bytes.Length)
        {
            Array.Resize(ref bytes, 2 * (count + length));
        }
        count += length;
        return bytes.AsSpan(count - length, length);
    }
}
