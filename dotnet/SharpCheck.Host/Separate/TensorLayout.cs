namespace SharpCheck.Host.Separate;

/// <summary>
/// Reads what libtorch does not export: which <c>TensorImpl</c> a handle holds, how many hold it, and its storage. The
/// places differ between versions and compilers, so they are found by trying them on tensors of our own.
/// </summary>
internal sealed unsafe class TensorLayout(int storageOffset)
{
    // After the table of virtual methods, and two counts of four or eight bytes each.
    private static readonly int[] StorageOffsets = [16, 24];

    /// <summary>Null if this libtorch is laid out in no known way.</summary>
    public static TensorLayout? Find(Libtorch libtorch)
    {
        nint one = libtorch.Ones(2), other = libtorch.Ones(2);
        var (alone, pin, alias) = (HoldersOf(one), libtorch.Pin(one), libtorch.Apply("detach", one));
        var countsHolders = alone == 1 && HoldersOf(one) > 1 && HoldersOf(other) == 1 && IdentityOf(pin) == IdentityOf(one) && IdentityOf(alias) != IdentityOf(one);
        var found = StorageOffsets.Select(offset => new TensorLayout(offset))
            .FirstOrDefault(each => countsHolders && each.StorageOf(one) == each.StorageOf(alias) && each.StorageOf(one) != each.StorageOf(other));
        Array.ForEach([one, other, pin, alias], libtorch.Dispose);
        return found;
    }

    public static nint IdentityOf(nint tensor) => *(nint*)tensor;

    /// <summary>0 for the undefined tensor, which is not counted.</summary>
    public static int HoldersOf(nint tensor) => Volatile.Read(ref *(int*)(IdentityOf(tensor) + 8));

    /// <summary>0 if it has none.</summary>
    public nint StorageOf(nint tensor) => *(nint*)(IdentityOf(tensor) + storageOffset);
}
