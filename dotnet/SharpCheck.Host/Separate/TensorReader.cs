using System.Runtime.InteropServices;

namespace SharpCheck.Host.Separate;

/// <summary>Describes a tensor's structure and values, for <c>capture/separate/tensors.py</c>, on whatever device it is.</summary>
/// <param name="areGpusVirtual">Their memory is then the host's, and is read in place.</param>
internal sealed unsafe class TensorReader(Libtorch libtorch, Blobs blobs, bool areGpusVirtual)
{
    private const int FirstQuantized = 12, LastQuantized = 14;
    // Smaller ones, and vectors such as BatchNorm's statistics, which change with no new version, are always read.
    private const int FewestTrustedElements = 4096;
    private static Libtorch locating = null!;
    private readonly List<nint> copies = [];

    /// <summary>For <see cref="Tapping.Elements"/>.</summary>
    public nint Locator
    {
        get
        {
            locating = libtorch;
            return (nint)(delegate* unmanaged<nint, long*, long, byte**, long>)&Locate;
        }
    }

    /// <summary>Adds the blobs that it takes to <paramref name="used"/>. False if the values cannot be read.</summary>
    /// <param name="unwritten">Its last blob, if nothing is known to have written its memory since.</param>
    public bool Write(Packer packer, nint tensor, List<Blob> used, Blob? unwritten)
    {
        var (type, device) = (libtorch.TypeOf(tensor), libtorch.DeviceOf(tensor));
        packer.List(4);
        packer.Integer(device.Type);
        packer.Integer(device.Index);
        var (isSparse, isQuantized) = (libtorch.IsSparse(tensor), type is >= FirstQuantized and <= LastQuantized);
        var values = isSparse ? Copy("to_dense", Copy("detach", tensor)) : isQuantized ? Copy("int_repr", tensor) : tensor;
        var isRead = WriteDense(packer, values, used, values == tensor ? unwritten : null);
        if (!isRead || !(isSparse || isQuantized || libtorch.HasNames(tensor)))
        {
            packer.Null();
            return isRead;
        }
        if (isQuantized)
        {
            return WriteQuantizer(packer, tensor, used);
        }
        string?[] form = isSparse ? ["sparse"] : ["named", .. libtorch.NamesOf(tensor)];
        packer.List(form.Length);
        foreach (var word in form)
        {
            packer.Text(word);
        }
        return true;
    }

    /// <summary>Once the event has been sent.</summary>
    public void DropCopies()
    {
        copies.ForEach(libtorch.Dispose);
        copies.Clear();
    }

    private bool WriteQuantizer(Packer packer, nint tensor, List<Blob> used)
    {
        var scales = Copy("q_per_channel_scales", tensor);
        packer.List(scales == 0 ? 3 : 4);
        if (scales == 0)
        {
            packer.Text("per tensor");
            packer.Real(BitConverter.DoubleToInt64Bits(libtorch.ScaleOf(tensor)));
            packer.Integer(libtorch.Apply("q_zero_point", tensor));
            return true;
        }
        packer.Text("per channel");
        packer.Integer(libtorch.Apply("q_per_channel_axis", tensor));
        return WriteDense(packer, scales, used) & WriteDense(packer, Copy("q_per_channel_zero_points", tensor), used);
    }

    private bool WriteDense(Packer packer, nint tensor, List<Blob> used, Blob? unwritten = null)
    {
        if (tensor == 0)
        {
            packer.Null();
            return false;
        }
        var (device, rank) = (libtorch.DeviceOf(tensor).Type, libtorch.RankOf(tensor));
        Span<long> shape = stackalloc long[rank], strides = stackalloc long[rank];
        long count = 1, span = 1;
        for (var at = 0; at < rank; at++)
        {
            (shape[at], strides[at]) = (libtorch.SizeOf(tensor, at), libtorch.StrideOf(tensor, at));
            (count, span) = (count * shape[at], span + ((shape[at] - 1) * strides[at]));
        }
        var hasValues = count > 0 && device != Libtorch.Meta;
        // A column of a large table must not cost the whole table.
        if (hasValues && span > count)
        {
            return WriteDense(packer, Copy("contiguous", Copy("detach", tensor)), used);
        }
        var length = span * libtorch.ElementSizeOf(tensor);
        var blob = hasValues && rank > 1 && count >= FewestTrustedElements && unwritten?.Length == length ? unwritten : null;
        if (blob is not null)
        {
            blob.Users++;
        }
        else if (hasValues && device != Libtorch.Cpu && !areGpusVirtual)
        {
            return WriteDense(packer, Copy("cpu", Copy("detach", tensor)), used);
        }
        else if (hasValues && (nint)libtorch.DataOf(tensor) is not 0 and var start)
        {
            blob = blobs.Take((byte*)start, length);
        }
        used.AddRange(blob is null ? [] : [blob]);
        packer.List(6);
        packer.Integer(libtorch.TypeOf(tensor));
        packer.Integers(shape);
        packer.Integers(strides);
        packer.Integer(blob?.Id ?? 0);
        packer.Flag(libtorch.IsConj(tensor));
        packer.Flag(libtorch.IsNeg(tensor));
        return blob is not null || !hasValues;
    }

    private nint Copy(string function, nint tensor)
    {
        var copy = libtorch.Apply(function, tensor);
        copies.Add(copy);
        return copy;
    }

    /// <summary>As <c>locate</c> in <c>capture/bridge/native/elements.cpp</c>.</summary>
    [UnmanagedCallersOnly]
    private static long Locate(nint tensor, long* indices, long given, byte** address)
    {
        var (rank, isFlat) = (locating.RankOf(tensor), given == 1);
        var isPlain = locating.DeviceOf(tensor).Type == Libtorch.Cpu && !(locating.IsSparse(tensor) || locating.IsConj(tensor) || locating.IsNeg(tensor));
        var isFound = isPlain && (isFlat || given == rank);
        long count = 1, offset = 0, rest = isFlat ? indices[0] : 0;
        for (var at = rank - 1; at >= 0; at--)
        {
            var size = locating.SizeOf(tensor, at);
            count *= size;
            if (isFound &= size > 0)
            {
                (rest, var index) = isFlat ? Math.DivRem(rest, size) : (0, indices[at]);
                isFound = index >= 0 && index < size;
                offset += index * locating.StrideOf(tensor, at);
            }
        }
        *address = isFound && rest == 0 ? locating.DataOf(tensor) + (offset * locating.ElementSizeOf(tensor)) : null;
        return count;
    }
}
