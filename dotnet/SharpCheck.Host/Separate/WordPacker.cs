using System.Runtime.InteropServices;
using SharpCheck.Host.Tapping;

namespace SharpCheck.Host.Separate;

/// <summary>Turns an event's words, whose handles mean nothing in another process, into what <c>capture/separate/stream.py</c> reads.</summary>
internal unsafe ref struct WordPacker(ReadOnlySpan<long> words, Packer packer, TrackedTensors tensors, Blobs blobs, List<Blob> arrays)
{
    // Beside those of Record.
    public const int Tuple = 64, Tensor = 65, Parameter = 66, Elements = 67, Tree = 68;
    private static readonly Dictionary<long, int> ElementSizes = new() { [0] = 1, [1] = 1, [11] = 1, [2] = 2, [5] = 2, [15] = 2, [27] = 2, [3] = 4, [6] = 4, [28] = 4, [10] = 16 };
    private readonly ReadOnlySpan<long> words = words;
    private int next;

    public void Value()
    {
        switch ((Word)words[next++])
        {
            case Word.Null: packer.Null(); break;
            case Word.True: packer.Flag(true); break;
            case Word.False: packer.Flag(false); break;
            case Word.Integer: packer.Integer(words[next++]); break;
            case Word.Unsigned: packer.Unsigned(words[next++]); break;
            case Word.Real: packer.Real(words[next++]); break;
            case Word.Text: packer.Text(TakeText()); break;
            case Word.List: List(); break;
            case Word.Names: Names(); break;
            case Word.Tuple: Extension(Tuple); break;
            case Word.Record: Extension((int)words[next++]); break;
            case Word.Tree: ModuleTree(); break;
            case Word.Tensor: Shown(Tensor); break;
            case Word.Parameter: Shown(Parameter); break;
            case Word.Numbers: Numbers(); break;
            case Word.Edges: next++; packer.Null(); break;
            default: throw new InvalidDataException($"There is no word {words[next - 1]}.");
        }
    }

    private int Items()
    {
        var count = 0;
        for (; (Word)words[next] != Word.End; count++)
        {
            Value();
        }
        next++;
        return count;
    }

    private void List() => packer.Count(packer.List(), Items());

    private void Extension(int code)
    {
        var place = packer.Extension(code);
        List();
        packer.EndExtension(place);
    }

    /// <summary>Its digest comes last. That covers the tensors' handles, and so changes only with the tree's structure.</summary>
    private void ModuleTree()
    {
        var (place, start) = (packer.Extension(Tree), next++);
        var list = packer.List();
        var count = Items();
        packer.Unsigned((long)System.IO.Hashing.XxHash3.HashToUInt64(MemoryMarshal.AsBytes(words[start..next])));
        packer.Count(list, count + 1);
        packer.EndExtension(place);
    }

    /// <summary>Of two entries with one name, the first is kept.</summary>
    private void Names()
    {
        var (place, seen) = (packer.Map(), new HashSet<string>());
        while ((Word)words[next++] != Word.End)
        {
            var length = packer.Written.Length;
            var name = TakeText();
            // No function shows a node of autograd, so what is about one is left out.
            var isUnknown = (Word)words[next] == Word.Edges;
            packer.Text(name);
            Value();
            if (isUnknown || !seen.Add(name.ToString()))
            {
                packer.Clear(keep: length);
            }
        }
        packer.Count(place, seen.Count);
    }

    private ReadOnlySpan<char> TakeText()
    {
        var length = (int)words[next++];
        var text = MemoryMarshal.Cast<long, char>(words[next..])[..length];
        next += (length + 3) / 4;
        return text;
    }

    private void Shown(int code)
    {
        var place = packer.Extension(code);
        packer.Integer(tensors.Show((nint)words[next++]));
        packer.EndExtension(place);
    }

    private void Numbers()
    {
        var (type, start, rank) = (words[next], words[next + 1], (int)words[next + 2]);
        var shape = words.Slice(next + 3, rank);
        next += 3 + rank;
        long length = ElementSizes.GetValueOrDefault(type, 8);
        foreach (var size in shape)
        {
            length *= size;
        }
        arrays.Add(blobs.Take((byte*)start, length));
        var place = packer.Extension(Elements);
        packer.List(3);
        packer.Integer(type);
        packer.Integers(shape);
        packer.Integer(arrays[^1].Id);
        packer.EndExtension(place);
    }
}
