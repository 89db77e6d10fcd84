using System.Buffers;
using System.Collections;
using System.Globalization;
using System.Numerics;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Text;
using System.Text.Json;
using TorchSharp;
using TorchSharp.Modules;
using static TorchSharp.torch;

namespace SharpCheck.Host.Tapping;

/// <summary>The items of a lazy sequence, with the sequence itself so that it is known when it is passed on.</summary>
internal sealed record Listing(object Source, IList Items);

/// <summary>Writes .NET values as JSON. Whatever JSON lacks is an object whose <c>$</c> names its kind.</summary>
internal sealed class ValueWriter : IDisposable
{
    private readonly ArrayBufferWriter<byte> buffer = new();
    private readonly List<GCHandle> pinned = [];
    private readonly List<Tensor> tensors = [];
    private readonly List<IDisposable> borrowed = [];
    private readonly HashSet<object> open = new(ReferenceEqualityComparer.Instance);

    public ValueWriter() => Json = new Utf8JsonWriter(buffer, new JsonWriterOptions { SkipValidation = true });

    public Utf8JsonWriter Json { get; }

    public string Text()
    {
        Json.Flush();
        return Encoding.UTF8.GetString(buffer.WrittenSpan);
    }

    public void Dispose()
    {
        pinned.ForEach(handle => handle.Free());
        borrowed.ForEach(value => value.Dispose());
        GC.KeepAlive(tensors);
    }

    /// <summary>A tensor that was made only to be read, and must not stay in the program's dispose scope.</summary>
    public T Borrow<T>(T tensor)
        where T : Tensor
    {
        borrowed.Add(tensor);
        return tensor;
    }

    /// <summary>Whether this module or collection contains the value that is being written.</summary>
    public bool IsOpen(object value) => open.Contains(value);

    public void Write(string name, object? value)
    {
        Json.WritePropertyName(name);
        Write(value);
    }

    public void Tagged(string kind, params ReadOnlySpan<(string Name, object? Value)> fields)
    {
        Json.WriteStartObject();
        Json.WriteString("$", kind);
        foreach (var (name, value) in fields)
        {
            Write(name, value);
        }
        Json.WriteEndObject();
    }

    public void Write(object? value)
    {
        switch (value)
        {
            case null: Json.WriteNullValue(); break;
            case Tensor { IsInvalid: true }: Tagged("disposed"); break;
            case Tensor tensor:
                tensors.Add(tensor);
                Tagged("tensor", ("handle", (long)tensor.Handle), ("parameter", tensor is Parameter));
                break;
            case bool flag: Json.WriteBooleanValue(flag); break;
            case string text: Json.WriteStringValue(text); break;
            case char letter: Json.WriteStringValue(letter.ToString()); break;
            case long or int or short or sbyte or byte or uint or ushort: Json.WriteNumberValue(Convert.ToInt64(value)); break;
            case ulong large: Json.WriteNumberValue(large); break;
            case double real: WriteReal(real); break;
            case float real: WriteReal(real); break;
            case Half real: WriteReal((double)real); break;
            case Complex number: Tagged("complex", ("real", number.Real), ("imaginary", number.Imaginary)); break;
            case Enum choice: Tagged("enum", ("type", choice.GetType().Name), ("name", choice.ToString())); break;
            case Device device: Tagged("device", ("type", device.type.ToString()), ("index", device.index)); break;
            case Scalar scalar: WriteScalar(scalar); break;
            case Size size: Write(size.Shape); break;
            case TensorIndex index: WriteIndex(index); break;
            case Index index: Write(index.IsFromEnd ? -index.Value : index.Value); break;
            case System.Range range: WriteIndex(range); break;
            case Delegate callback: Tagged("callback", ("key", Callbacks.Hand(callback))); break;
            case ValueType when value.GetType().Name == "BFloat16": WriteReal(float.Parse(value.ToString()!, CultureInfo.CurrentCulture)); break;
            case ValueType when value.GetType().Name == "Memory`1": Write(value.GetType().GetMethod("ToArray")!.Invoke(value, null)); break;
            case nn.utils.rnn.PackedSequence packed:
                // The program reads these fields with no call, so they are what has twins.
                WriteItems(new[] { packed.data, packed.batch_sizes, packed.sorted_indices, packed.unsorted_indices }.Select(part => part is { IsInvalid: false } ? part : null));
                break;
            case ITuple tuple: Tagged("tuple", ("items", Enumerable.Range(0, tuple.Length).Select(at => tuple[at]).ToList())); break;
            case Array array when IsNumeric(array.GetType().GetElementType()!): WriteNumbers(array); break;
            case IPrefetched sequence: Write(new Listing(sequence.Source, sequence.Items)); break;
            case Listing listing: Tagged("listing", ("id", ObjectIds.Of(listing.Source)), ("items", listing.Items)); break;
            default: WriteComposite(value); break;
        }
    }

    private static bool IsNumeric(Type element) =>
        (element.IsPrimitive && element != typeof(char)) || element == typeof(Half) || element == typeof(Complex)
        || element == typeof((float, float)) || element.Name == "BFloat16";

    private void WriteComposite(object value)
    {
        if (!open.Add(value))
        {
            WriteObject(value);
            return;
        }
        // A collection class of the program's would run the program's code.
        var isOwn = value is not Array && Callbacks.IsWoven(value.GetType().Assembly) && !value.GetType().Name.StartsWith('<');
        switch (value)
        {
            case nn.Module module: ModuleWriter.Write(this, module); break;
            case optim.Optimizer optimizer when OptimizerWriter.IsKnown(optimizer): OptimizerWriter.Write(this, optimizer); break;
            case IDictionary map when !isOwn:
                Tagged("map", ("keys", map.Keys.Cast<object>().ToList()), ("values", map.Values.Cast<object?>().ToList()));
                break;
            case ICollection items when !isOwn: WriteItems(items); break;
            case IEnumerable<Tensor> items when !isOwn && items is ICollection<Tensor> or ICollection<Parameter>: WriteItems(items); break;
            default: WriteObject(value); break;
        }
        open.Remove(value);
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
        Tagged("object", ("id", ObjectIds.Of(value)), ("type", value.GetType().Name.Split('`')[0]), ("library", IsLibrary(value.GetType())), ("state", state));
    }

    private static bool IsLibrary(Type? type) => type is not null && (type.Assembly == typeof(Tensor).Assembly || IsLibrary(type.BaseType));

    private void WriteItems(IEnumerable items)
    {
        Json.WriteStartArray();
        foreach (var item in items)
        {
            Write(item);
        }
        Json.WriteEndArray();
    }

    /// <summary>As Python's parser reads a float: with a point or an exponent, or as NaN or Infinity.</summary>
    private void WriteReal(double value)
    {
        var text = value.ToString("R", CultureInfo.InvariantCulture);
        Json.WriteRawValue(double.IsFinite(value) && !text.AsSpan().ContainsAny('.', 'E') ? text + ".0" : text, skipInputValidation: true);
    }

    private void WriteScalar(Scalar scalar)
    {
        if (Fields.Read(scalar, "handle") is nint and 0)
        {
            Tagged("disposed");
            return;
        }
        Write(scalar.Type switch
        {
            ScalarType.Bool => scalar.ToBoolean(),
            ScalarType.Int64 => scalar.ToInt64(),
            ScalarType.ComplexFloat64 => scalar.ToComplexFloat64(),
            _ => (object)scalar.ToDouble(),
        });
    }

    private void WriteIndex(TensorIndex index)
    {
        object boxed = index;
        Tagged(
            "index",
            ("kind", Fields.Read(boxed, "kind")!.ToString()),
            ("start", Fields.Read(boxed, "startIndexOrBoolOrSingle")),
            ("stop", Fields.Read(boxed, "stopIndex")),
            ("step", Fields.Read(boxed, "step")),
            ("tensor", Fields.Read(boxed, "tensor")));
    }

    private void WriteNumbers(Array array)
    {
        var handle = GCHandle.Alloc(array, GCHandleType.Pinned);
        pinned.Add(handle);
        Tagged(
            "numbers",
            ("type", array.GetType().GetElementType()!.Name),
            ("shape", Enumerable.Range(0, array.Rank).Select(array.GetLength).ToList()),
            ("address", (long)handle.AddrOfPinnedObject()));
    }
}
