using System.Runtime.InteropServices;

namespace SharpCheck.Host.Tapping;

internal enum Word : long
{
    End,
    Null,
    True,
    False,
    Integer,
    Unsigned,
    Real,
    Text,
    List,
    Tuple,
    /// <summary>A dictionary: names and values in turn.</summary>
    Names,
    Tensor,
    Parameter,
    Numbers,
    Record,
    /// <summary>The record of a module that is in no other.</summary>
    Tree,
    /// <summary>How many edges lead on from a tensor's node in autograd.</summary>
    Edges,
}

/// <summary>In the order of the makers in <c>capture/decoding.py</c>, which take a record's fields by position.</summary>
internal enum Record : long
{
    Disposed,
    Complex,
    Choice,
    Device,
    Callback,
    Listing,
    Map,
    Object,
    Module,
    Optimizer,
    Group,
    Index,
    Numbers,
}

/// <summary>Values as 64-bit words, for a listener in this process.</summary>
internal sealed class WordWriter
{
    private long[] words = new long[1024];
    private int count;

    public ReadOnlySpan<long> Written => words.AsSpan(0, count);

    public void Clear() => count = 0;

    public void Put(Word word) => Raw((long)word);

    public void Put(Word word, long payload)
    {
        Put(word);
        Raw(payload);
    }

    public void Begin(Record kind) => Put(Word.Record, (long)kind);

    public void End() => Put(Word.End);

    public void Flag(bool value) => Put(value ? Word.True : Word.False);

    public void Integer(long value) => Put(Word.Integer, value);

    public void Real(double value) => Put(Word.Real, BitConverter.DoubleToInt64Bits(value));

    public void Text(string value)
    {
        Put(Word.Text, value.Length);
        var room = Take((value.Length + 3) / 4);
        // What is left of the last word goes into a tree's digest.
        room.Clear();
        value.CopyTo(MemoryMarshal.Cast<long, char>(room));
    }

    public void Raw(long value) => Take(1)[0] = value;

    private Span<long> Take(int length)
    {
        if (count + length > words.Length)
        {
            Array.Resize(ref words, 2 * (count + length));
        }
        count += length;
        return words.AsSpan(count - length, length);
    }
}
