namespace SharpCheck.Host.Separate;

/// <summary>
/// Reads what libtorch does not export: which <c>TensorImpl</c> a handle holds, how many hold it, its storage and its
/// version. The places differ between versions and compilers, so they are found by trying them on tensors of our own.
/// </summary>
/// <param name="header">The size of what every counted object begins with: a table of virtual methods, and two counts.</param>
internal sealed unsafe class TensorLayout(int header)
{
    private const int FromStorageToCounter = 24, SizeOfDataPtr = 32, FromStorageToAutograd = 8, MostWordsBeforeGrad = 6;
    private static readonly int[] Headers = [16, 24];
    private int? wordsBeforeGrad;

    public bool KnowsBytes { get; private set; }

    public bool KnowsGrads => wordsBeforeGrad is not null;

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
        found?.FindGrad(libtorch, one, other);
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

    /// <summary>It changes whenever autograd gives the tensor a grad, or adds to one. The default stands for no grad.</summary>
    public (nint Identity, uint? Version) GradOf(nint tensor)
    {
        var grad = wordsBeforeGrad is { } words && AutogradOf(tensor) is var state && state != null ? (nint)(state + words) : 0;
        return grad == 0 || HoldersOf(grad) == 0 ? default : (IdentityOf(grad), VersionOf(grad));
    }

    /// <summary>A name comes before it, and each standard library has strings of another size.</summary>
    private void FindGrad(Libtorch libtorch, nint tensor, nint grad)
    {
        var wasUnset = AutogradOf(tensor) == null;
        libtorch.SetGrad(tensor, grad);
        var place = wasUnset && AutogradOf(tensor) != null ? new Span<nint>(AutogradOf(tensor), MostWordsBeforeGrad + 1).IndexOf(IdentityOf(grad)) : -1;
        wordsBeforeGrad = place < 0 ? null : place;
    }

    private nint* AutogradOf(nint tensor) => *(nint**)(IdentityOf(tensor) + header + FromStorageToAutograd);

    private nint CounterOf(nint tensor) => *(nint*)(IdentityOf(tensor) + header + FromStorageToCounter);
}
