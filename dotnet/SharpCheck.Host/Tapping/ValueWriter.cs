using System.Collections;
using System.Globalization;
using System.Numerics;
using System.Reflection;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using SharpCheck.Host.Weaving;
using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;

namespace SharpCheck.Host.Tapping;

/// <summary>The items of a lazy sequence, with the sequence itself so that it is known when it is passed on.</summary>
internal sealed record Listing(object Source, IList Items);

/// <summary>Stands for the number of edges of a tensor's node, which TorchSharp does not show.</summary>
internal sealed record EdgesOf(Tensor Tensor);

/// <summary>A module of which only the part on this path matters, or an optimizer of which only the latest parts do.</summary>
internal sealed record Excerpt(object Whole, string Path = "", int FirstGroup = 0, int FirstHeld = 0, int? Rewrites = null);

/// <summary>Writes .NET values, and keeps their handles and arrays alive until <see cref="Release"/>.</summary>
internal sealed class ValueWriter
{
    // As libtorch numbers its dtypes.
    private static readonly Dictionary<Type, long> ElementTypes = new()
    {
        [typeof(byte)] = 0,
        [typeof(sbyte)] = 1,
        [typeof(short)] = 2,
        [typeof(int)] = 3,
        [typeof(long)] = 4,
        [typeof(nint)] = 4,
        [typeof(Half)] = 5,
        [typeof(float)] = 6,
        [typeof(double)] = 7,
        [typeof((float, float))] = 9,
        [typeof(Complex)] = 10,
        [typeof(bool)] = 11,
        [typeof(ushort)] = 27,
        [typeof(uint)] = 28,
        [typeof(ulong)] = 29,
        [typeof(nuint)] = 29,
    };

    private const long BFloat16Type = 15;
    private readonly List<GCHandle> pinned = [];
    private readonly List<Tensor> tensors = [];
    private readonly List<IDisposable> borrowed = [];
    private readonly List<object> open = [];
    private int openModules;
    private FieldInfo?[]? indexFields;

    public WordWriter Words { get; } = new();

    public void Release()
    {
        pinned.ForEach(handle => handle.Free());
        borrowed.ForEach(value => value.Dispose());
        pinned.Clear();
        borrowed.Clear();
        tensors.Clear();
        open.Clear();
        openModules = 0;
        Words.Clear();
    }

    /// <summary>Whether this module or collection contains the value that is being written.</summary>
    public bool IsOpen(object value)
    {
        foreach (var each in open)
        {
            if (ReferenceEquals(each, value))
            {
                return true;
            }
        }
        return false;
    }

    public void Write(Record kind, params ReadOnlySpan<object?> fields)
    {
        Words.Begin(kind);
        WriteToEnd(fields);
    }

    public void WriteList(object?[] items)
    {
        Words.Put(Word.List);
        WriteToEnd(items);
    }

    public void WriteEntry(string name, object? value)
    {
        Words.Text(name);
        Write(value);
    }

    public void Write(object? value)
    {
        switch (value)
        {
            case null: Words.Put(Word.Null); break;
            case Tensor { IsInvalid: true }: Write(Record.Disposed, []); break;
            case Tensor tensor:
                tensors.Add(tensor);
                Words.Put(tensor is Parameter ? Word.Parameter : Word.Tensor, tensor.Handle);
                break;
            case bool flag: Words.Flag(flag); break;
            case long whole: Words.Integer(whole); break;
            case double real: Words.Real(real); break;
            case Scalar scalar: WriteScalar(scalar); break;
            case nn.Module: WriteComposite(value); break;
            case Excerpt excerpt: WriteComposite(excerpt.Whole, excerpt); break;
            case string text: Words.Text(text); break;
            case char letter: Words.Text(letter.ToString()); break;
            case int or short or sbyte or byte or uint or ushort: Words.Integer(Convert.ToInt64(value)); break;
            case ulong large: Words.Put(Word.Unsigned, (long)large); break;
            case float real: Words.Real(real); break;
            case Half real: Words.Real((double)real); break;
            case Complex number: Write(Record.Complex, number.Real, number.Imaginary); break;
            case Enum choice: Write(Record.Choice, choice.GetType().Name, choice.ToString()); break;
            case Device device: Write(Record.Device, device.type.ToString(), device.index); break;
            case Size size: Write(size.Shape); break;
            case TensorIndex index: WriteIndex(index); break;
            case Index index: Words.Integer(Signed(index)); break;
            case System.Range range: Write(Record.Index, "Slice", Signed(range.Start), range.End.Equals(^0) ? null : Signed(range.End), null, null); break;
            case Delegate callback: Write(Record.Callback, [Callbacks.Hand(callback)]); break;
            case ValueType when value.GetType().Name == "BFloat16": Words.Real(float.Parse(value.ToString()!, CultureInfo.CurrentCulture)); break;
            case ValueType when value.GetType().Name == "Memory`1": Write(value.GetType().GetMethod("ToArray")!.Invoke(value, null)); break;
            case nn.utils.rnn.PackedSequence packed:
                // The program reads these fields with no call, so they are what has twins.
                WriteItems(new[] { packed.data, packed.batch_sizes, packed.sorted_indices, packed.unsorted_indices }.Select(part => part is { IsInvalid: false } ? part : null));
                break;
            case ITuple tuple: WriteTuple(tuple); break;
            case Array array when ElementType(array) is { } type: WriteNumbers(array, type); break;
            case IPrefetched sequence: Write(new Listing(sequence.Source, sequence.Items)); break;
            case EdgesOf edges: Words.Put(Word.Edges, edges.Tensor.Handle); break;
            case Listing listing: Write(Record.Listing, ObjectIds.Of(listing.Source), listing.Items); break;
            default: WriteComposite(value); break;
        }
    }

    private static int Signed(Index index) => index.IsFromEnd ? -index.Value : index.Value;

    private static long? ElementType(Array array) =>
        array.GetType().GetElementType() is var element && ElementTypes.TryGetValue(element!, out var type) ? type
        : element!.Name == "BFloat16" ? BFloat16Type
        : null;

    private static bool IsLibrary(Type? type) => type is not null && (type.Assembly == typeof(Tensor).Assembly || IsLibrary(type.BaseType));

    /// <summary>A collection class of the program's would run the program's code.</summary>
    private static bool IsOwn(object value) => value is not Array && Callbacks.IsWoven(value.GetType().Assembly) && !value.GetType().Name.StartsWith('<')
        && value.GetType().Namespace != TapRules.PyBridge;

    private void WriteToEnd(ReadOnlySpan<object?> items)
    {
        foreach (var item in items)
        {
            Write(item);
        }
        Words.End();
    }

    private void WriteComposite(object value, Excerpt? excerpt = null)
    {
        if (IsOpen(value))
        {
            WriteObject(value);
            return;
        }
        open.Add(value);
        switch (value)
        {
            case nn.Module module:
                Words.Put(openModules++ == 0 ? Word.Tree : Word.Record, (long)Record.Module);
                ModuleWriter.WriteFields(this, module, excerpt?.Path);
                Words.End();
                openModules--;
                break;
            case optim.Optimizer optimizer when OptimizerWriter.IsKnown(optimizer): OptimizerWriter.Write(this, optimizer, excerpt); break;
            case IDictionary map when !IsOwn(value): Write(Record.Map, map.Keys.Cast<object>().ToList(), map.Values.Cast<object?>().ToList()); break;
            case ICollection items when !IsOwn(value): WriteItems(items); break;
            case IEnumerable<Tensor> items when !IsOwn(value) && items is ICollection<Tensor> or ICollection<Parameter>: WriteItems(items); break;
            default: WriteObject(value); break;
        }
        open.RemoveAt(open.Count - 1);
    }

    private void WriteObject(object value)
    {
        // What the object's calls can change, so that it can be compared after them.
        object? state = value switch
        {
            Generator { Handle: not 0 } generator => Borrow(generator.get_state()),
            optim.lr_scheduler.LRScheduler => Fields.Read(value, "_optimizer"),
            OptimizerOptions options => OptimizerWriter.Options(options),
            _ => null,
        };
        var transform = Vision.NameOf(value);
        Write(Record.Object, ObjectIds.Of(value), transform ?? value.GetType().Name.Split('`')[0], transform is not null || IsLibrary(value.GetType()), state);
    }

    /// <summary>A tensor that was made only to be read, and must not stay in the program's dispose scope.</summary>
    private Tensor Borrow(Tensor tensor)
    {
        borrowed.Add(tensor);
        return tensor;
    }

    private void WriteItems(IEnumerable items)
    {
        Words.Put(Word.List);
        foreach (var item in items)
        {
            Write(item);
        }
        Words.End();
    }

    private void WriteTuple(ITuple tuple)
    {
        Words.Put(Word.Tuple);
        for (var at = 0; at < tuple.Length; at++)
        {
            Write(tuple[at]);
        }
        Words.End();
    }

    private void WriteScalar(Scalar scalar)
    {
        if (Fields.Read(scalar, "handle") is nint and 0)
        {
            Write(Record.Disposed, []);
            return;
        }
        switch (scalar.Type)
        {
            case ScalarType.Bool: Words.Flag(scalar.ToBoolean()); break;
            case ScalarType.Int64: Words.Integer(scalar.ToInt64()); break;
            case ScalarType.ComplexFloat64: Write(scalar.ToComplexFloat64()); break;
            default: Words.Real(scalar.ToDouble()); break;
        }
    }

    private void WriteIndex(TensorIndex index)
    {
        object boxed = index;
        indexFields ??= Array.ConvertAll(["kind", "startIndexOrBoolOrSingle", "stopIndex", "step", "tensor"], name => Fields.Find(typeof(TensorIndex), name));
        if (indexFields is [{ } kind, { } start, { } stop, { } step, { } tensor])
        {
            Write(Record.Index, kind.GetValue(boxed)!.ToString(), start.GetValue(boxed), stop.GetValue(boxed), step.GetValue(boxed), tensor.GetValue(boxed));
        }
        else
        {
            WriteObject(boxed);
        }
    }

    private void WriteNumbers(Array array, long type)
    {
        var handle = GCHandle.Alloc(array, GCHandleType.Pinned);
        pinned.Add(handle);
        Words.Begin(Record.Numbers);
        Words.Put(Word.Numbers, type);
        Words.Raw(handle.AddrOfPinnedObject());
        Words.Raw(array.Rank);
        for (var dimension = 0; dimension < array.Rank; dimension++)
        {
            Words.Raw(array.GetLength(dimension));
        }
        Words.End();
    }
}
