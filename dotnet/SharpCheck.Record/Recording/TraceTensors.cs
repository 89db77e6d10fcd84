using SharpCheck.Host.Serving;

namespace SharpCheck.Record.Recording;

/// <summary>Keeps what the host has said of each tensor, in the trace's terms.</summary>
internal sealed class TraceTensors(TraceFile trace)
{
    // As libtorch numbers them.
    private static readonly Dictionary<long, string> DeviceTypes = new() { [0] = "cpu", [1] = "cuda", [14] = "meta" };
    private static readonly Dictionary<long, (string Name, int Bytes)> Dtypes = new()
    {
        [0] = ("uint8", 1),
        [1] = ("int8", 1),
        [2] = ("int16", 2),
        [3] = ("int32", 4),
        [4] = ("int64", 8),
        [5] = ("float16", 2),
        [6] = ("float32", 4),
        [7] = ("float64", 8),
        [8] = ("complex32", 4),
        [9] = ("complex64", 8),
        [10] = ("complex128", 16),
        [11] = ("bool", 1),
        [15] = ("bfloat16", 2),
        [27] = ("uint16", 2),
        [28] = ("uint32", 4),
        [29] = ("uint64", 8),
    };

    private readonly Dictionary<long, Fields> tensors = [];

    /// <summary>The trace's number for each of the host's.</summary>
    public Dictionary<long, int> Blobs { get; } = [];

    public Fields? this[long id] => tensors.GetValueOrDefault(id);

    /// <summary>False if its values could not be had, so that a zero stands in for them.</summary>
    public bool Update(object?[] change)
    {
        if (change is not [long id, var storage, var requiresGrad, var isLeaf, bool isInference, long grad, _, object?[] and [long kind, long index, var dense, var form]])
        {
            throw new InvalidDataException("This is no tensor's description.");
        }
        var type = DeviceTypes.GetValueOrDefault(kind) ?? throw new RefusalException("a trace cannot hold a tensor that is on neither the CPU nor a CUDA GPU, such as one on MPS. Use the CPU.");
        Layout? layout = Layout.Of(dense);
        var data = layout is null ? new Fields().With("dtype device shape strides data", "float32", "cpu", Array.Empty<long>(), Array.Empty<long>(), trace.Store(new byte[sizeof(float)]))
            : InForm(layout, type == "cuda" ? $"cuda:{Math.Max(index, 0)}" : type, isInference, form as object?[]);
        tensors[id] = data.With("$ id storage requires_grad leaf grad", "tensor", id, storage, requiresGrad, isLeaf, this[grad]);
        return layout is not null;
    }

    /// <summary>All that can have a grad, since only a twin could tell which of them PyTorch's backward reaches.</summary>
    public Fields[] Leaves() =>
        [.. tensors.OrderBy(each => each.Key).Select(each => each.Value).Where(each => each["requires_grad"] is true && (each["leaf"] is true || each.ContainsKey("grad")))];

    public void Forget(long id) => tensors.Remove(id);

    public Fields Numbers(long dtype, long[] shape, long blob) => Dense(new(dtype, shape, RowMajor(shape), shape.Contains(0) ? 0 : blob, false, false), "cpu");

    private static long[] RowMajor(long[] shape) => [.. shape.Select((_, at) => shape[(at + 1)..].Aggregate(1L, (all, size) => all * Math.Max(size, 1)))];

    private Fields InForm(Layout layout, string device, bool isInference, object?[]? form)
    {
        var values = Dense(layout, device).With("inference", isInference ? true : null);
        return form switch
        {
            ["named", .. var names] => values.With("names", [names.Select(name => name is "" ? null : name).ToArray()]),
            ["sparse"] => Sparse(layout, device),
            ["per tensor", var scale, var zero] => new Fields().With("form values scale zero_point", "quantized", values, scale, zero),
            ["per channel", var axis, var scales, var zeros] =>
                new Fields().With("form values axis scales zero_points", "quantized", values, axis, Dense(Layout.Of(scales)!, device), Dense(Layout.Of(zeros)!, device)),
            _ => values,
        };
    }

    private Fields Dense(Layout layout, string device)
    {
        var fields = new Fields().With("dtype device shape strides", Dtypes[layout.Dtype].Name, device, layout.Shape, layout.Strides);
        if (layout.Blob == 0)
        {
            return fields;
        }
        int[] order = [.. Enumerable.Range(0, layout.Shape.Length).Where(at => layout.Strides[at] != 0 && layout.Shape[at] > 1).OrderByDescending(at => layout.Strides[at])];
        var isPacked = order.Select(at => layout.Strides[at]).SequenceEqual(RowMajor([.. order.Select(at => layout.Shape[at])]));
        return fields.With("data", isPacked && !layout.IsConjugate && !layout.IsNegative ? Blobs[layout.Blob] : trace.Store(Gathered(layout, order)));
    }

    /// <summary>The host has made it dense.</summary>
    private Fields Sparse(Layout layout, string device)
    {
        var elements = layout.Blob == 0 ? [] : Gathered(layout, [.. Enumerable.Range(0, layout.Shape.Length)]).Chunk(Dtypes[layout.Dtype].Bytes);
        var found = elements.Index().Where(each => each.Item.AsSpan().ContainsAnyExcept((byte)0)).ToList();
        var indices = RowMajor(layout.Shape).Zip(layout.Shape).SelectMany(axis => found.SelectMany(each => BitConverter.GetBytes(each.Index / axis.First % axis.Second)));
        return new Fields().With(
            "form shape coalesced indices values", "sparse", layout.Shape, true,
            Part("int64", [layout.Shape.Length, found.Count], indices), Part(Dtypes[layout.Dtype].Name, [found.Count], found.SelectMany(each => each.Item)));

        Fields Part(string dtype, long[] shape, IEnumerable<byte> content) =>
            new Fields().With("dtype device shape strides data", dtype, device, shape, RowMajor(shape), trace.Store([.. content]));
    }

    /// <summary>Its elements with the dimensions in this order, and with the signs that libtorch has only noted.</summary>
    private byte[] Gathered(Layout layout, int[] order)
    {
        var (memory, (name, size)) = (trace.Blob(Blobs[layout.Blob]), Dtypes[layout.Dtype]);
        var offsets = order.Aggregate((IEnumerable<long>)[0], (outer, at) => outer.SelectMany(start => Enumerable.Range(0, (int)layout.Shape[at]).Select(index => start + (index * layout.Strides[at]))));
        var gathered = offsets.SelectMany(offset => new ArraySegment<byte>(memory, (int)(offset * size), size)).ToArray();
        var part = name.StartsWith("complex", StringComparison.Ordinal) ? size / 2 : size;
        for (var end = part; end <= gathered.Length; end += part)
        {
            var isImaginary = part < size && end % size == 0;
            gathered[end - 1] ^= (byte)(layout.IsNegative != (layout.IsConjugate && isImaginary) ? 0x80 : 0);
        }
        return gathered;
    }

    private sealed record Layout(long Dtype, long[] Shape, long[] Strides, long Blob, bool IsConjugate, bool IsNegative)
    {
        public static Layout? Of(object? dense) =>
            dense is object?[] and [long dtype, object?[] shape, object?[] strides, long blob, bool isConjugate, bool isNegative] && Dtypes.ContainsKey(dtype)
                ? new(dtype, [.. shape.Cast<long>()], [.. strides.Cast<long>()], blob, isConjugate, isNegative)
                : null;
    }
}
