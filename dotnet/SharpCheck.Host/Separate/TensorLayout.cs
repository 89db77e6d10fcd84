namespace SharpCheck.Host.Separate;

/// <summary>
/// Reads what libtorch does not export: which <c>TensorImpl</c> a handle holds, how many hold it, its storage and its
/// version. The places differ between versions and compilers, so they are found by trying them on tensors of our own.
/// </summary>
/// <param name="header">The size of what every counted object begins with: a table of virtual methods, and two counts.</param>
internal sealed unsafe class TensorLayout(int header)
{
    private const int FromStorageToCounter = 24, SizeOfDataPtr = 32;
    private static readonly int[] Headers = [16, 24];

    public bool KnowsBytes { get; private set; }

    /// <summary>Null if this libtorch is laid out in no known way.</summary>
    public static TensorLayout? Find(Libtorch libtorch)
    {
        nint one = libtorch.Ones(2), other = libtorch.Ones(2);
        var (alone, pin, alias) = (HoldersOf(one), libtorch.Pin(one), libtorch.Apply("detach", one));
        var countsHolders = alone == 1 && HoldersOf(one) > 1 && HoldersOf(other) == 1 && IdentityOf(pin) == IdentityOf(one) && IdentityOf(alias) != IdentityOf(one);
        var found = Headers.Select(size => new TensorLayout(size)).FirstOrDefault(each => countsHolders && IsShared(each.StorageOf) && IsShared(each.CounterOf));
        var before = found?.VersionOf(one);
        // Only old versions return a handle, so it is left alone.
        libtorch.Apply("neg_", alias);
        found = found?.VersionOf(one) == before + 1 ? found : null;
        found?.KnowsBytes = found.BytesOf(one) == 2 && found.StorageHoldersOf(one) == 2 && found.StorageHoldersOf(other) == 1;
        Array.ForEach([one, other, pin, alias], libtorch.Dispose);
        return found;

        bool IsShared(Func<nint, nint> part) => part(one) != 0 && part(one) == part(alias) && part(one) != part(other);
    }

    public static nint IdentityOf(nint tensor) => *(nint*)tensor;

    /// <summary>0 for the undefined tensor, which is not counted.</summary>
    public static int HoldersOf(nint tensor) => Volatile.Read(ref *(int*)(IdentityOf(tensor) + 8));

    /// <summary>0 if it has none.</summary>
    public nint StorageOf(nint tensor) => *(nint*)(IdentityOf(tensor) + header);

    public int StorageHoldersOf(nint tensor) => StorageOf(tensor) is not 0 and var storage ? *(int*)(storage + 8) : 0;

    /// <summary>The size of its storage.</summary>
    public long BytesOf(nint tensor) => StorageOf(tensor) is not 0 and var storage ? *(long*)(storage + header + SizeOfDataPtr) : 0;

    /// <summary>It goes up at each write in place. Null for a tensor that is for inference only.</summary>
    public uint? VersionOf(nint tensor) => CounterOf(tensor) is not 0 and var counter ? *(uint*)(counter + header) : null;

    private nint CounterOf(nint tensor) => *(nint*)(IdentityOf(tensor) + header + FromStorageToCounter);
}
