namespace SharpCheck.Host.Separate;

/// <summary>
/// Numbers the program's tensors, and tells the checker of each what has changed since it last heard. libtorch reuses an
/// address at once, so each tensor is held by a handle of ours until that is the only one left.
/// </summary>
internal sealed class TrackedTensors(Libtorch libtorch, TensorLayout layout, TensorReader reader, Blobs blobs)
{
    private const int FewestCallsBetweenSweeps = 16, TensorsSweptPerCall = 256;
    private const long MostBytesBetweenSweeps = 1 << 20;
    private readonly Dictionary<nint, Tracked> byIdentity = [];
    private readonly Dictionary<nint, Storage> storages = [];
    private readonly List<Tracked> oldestFirst = [], shown = [];
    private readonly Packer description = new();
    private readonly List<Blob> used = [];
    private long lastId, eventNumber, bytesSinceSweep;
    private int callsSinceSweep;
    private bool trustsVersions;

    public Packer Changes { get; } = new();

    public int ChangeCount { get; private set; }

    public List<long> FreedTensors { get; } = [];

    public List<long> FreedStorages { get; } = [];

    /// <summary>Whether this event has a tensor whose identity or values could not be had.</summary>
    public bool HasDoubt { get; private set; }

    /// <param name="followsWrites">Some of libtorch's functions, such as its clipping, write with no new version. So all is read again.</param>
    public void BeginEvent(bool followsWrites)
    {
        (trustsVersions, ChangeCount, HasDoubt) = (!followsWrites, 0, false);
        eventNumber++;
        Changes.Clear();
        shown.Clear();
    }

    /// <summary>Its number, or 0 for an undefined tensor.</summary>
    public long Show(nint handle, bool retainsGrad = false) => Track(handle, retainsGrad)?.Id ?? 0;

    /// <summary>The program can now write the memory of this event's tensors with no call, and so with no new version.</summary>
    public void Expose() => shown.ForEach(each => each.Storage?.IsExposed = true);

    /// <summary>All that can have a grad, or those whose grads are no longer as they were shown. No function shows a graph.</summary>
    public long[] ShowLeaves(bool all)
    {
        if (all |= !layout.KnowsGrads)
        {
            Sweep();
        }
        var chosen = oldestFirst.FindAll(each => all || layout.GradOf(each.Pin) != each.Grad || (each.RetainsGrad && each.Grad == default));
        return [.. chosen.Where(each => libtorch.RequiresGrad(each.Pin) && KeepsGrad(each)).Select(each => Show(each.Pin))];
    }

    public void SweepIfDue(long bytesSent)
    {
        bytesSinceSweep += bytesSent;
        // A pin takes room on a GPU that has a size.
        if (Lifetimes.GpuLimit.IsSet || bytesSinceSweep > MostBytesBetweenSweeps || ++callsSinceSweep > Math.Max(FewestCallsBetweenSweeps, oldestFirst.Count / TensorsSweptPerCall))
        {
            Sweep();
        }
    }

    /// <summary>The newest first, since a result may be all that holds its inputs.</summary>
    private void Sweep()
    {
        (callsSinceSweep, bytesSinceSweep) = (0, 0);
        for (var at = oldestFirst.Count - 1; at >= 0; at--)
        {
            if (oldestFirst[at] is var tensor && TensorLayout.HoldersOf(tensor.Pin) == 1)
            {
                byIdentity.Remove(TensorLayout.IdentityOf(tensor.Pin));
                libtorch.Dispose(tensor.Pin);
                tensor.Pin = 0;
                Array.ForEach(tensor.Blobs, blobs.Release);
                Leave(tensor.Storage);
                FreedTensors.Add(tensor.Id);
            }
        }
        oldestFirst.RemoveAll(static each => each.Pin == 0);
    }

    private Tracked? Track(nint handle, bool retainsGrad = false)
    {
        if (handle == 0 || TensorLayout.HoldersOf(handle) == 0)
        {
            return null;
        }
        if (!byIdentity.TryGetValue(TensorLayout.IdentityOf(handle), out var tensor))
        {
            var pin = libtorch.Pin(handle);
            if (pin == 0 || TensorLayout.IdentityOf(pin) != TensorLayout.IdentityOf(handle))
            {
                libtorch.Dispose(pin);
                HasDoubt = true;
                return null;
            }
            oldestFirst.Add(byIdentity[TensorLayout.IdentityOf(pin)] = tensor = new(++lastId) { Pin = pin });
        }
        tensor.RetainsGrad |= retainsGrad;
        if (tensor.ShownIn != eventNumber)
        {
            tensor.ShownIn = eventNumber;
            shown.Add(tensor);
            Describe(tensor);
        }
        return tensor;
    }

    private void Describe(Tracked tensor)
    {
        var gradHandle = KeepsGrad(tensor) ? libtorch.GradOf(tensor.Pin) : 0;
        var grad = Track(gradHandle);
        libtorch.Dispose(gradHandle);
        tensor.Grad = layout.GradOf(tensor.Pin);
        Join(tensor, layout.StorageOf(tensor.Pin));

        var version = layout.VersionOf(tensor.Pin);
        var stamp = (version, tensor.Storage, tensor.Storage?.Writes);
        var isUnwritten = trustsVersions && version is not null && tensor.Storage is { IsExposed: false } && stamp == tensor.Stamp;

        description.Clear();
        description.List(8);
        description.Integer(tensor.Id);
        description.Integer(tensor.Storage?.Id ?? 0);
        description.Flag(libtorch.RequiresGrad(tensor.Pin));
        description.Flag(libtorch.IsLeaf(tensor.Pin));
        description.Flag(version is null);
        description.Integer(grad?.Id ?? 0);
        // So that a change of its grad is a change of the tensor too.
        description.Integer(grad?.ChangedIn ?? 0);
        used.Clear();
        HasDoubt |= !reader.Write(description, tensor.Pin, used, isUnwritten && tensor.Blobs is [var last] ? last : null);
        // Another tensor on this memory may have a version of its own.
        tensor.Storage?.Writes += tensor.Blobs is [var before] && used is [var now] && before != now ? 1 : 0;
        tensor.Stamp = (version, tensor.Storage, tensor.Storage?.Writes);
        Array.ForEach(tensor.Blobs, blobs.Release);
        if (!description.Written.SequenceEqual(tensor.Description))
        {
            (tensor.Description, tensor.Blobs, tensor.ChangedIn) = (description.Written.ToArray(), [.. used], eventNumber);
            Changes.Append(description);
            ChangeCount++;
        }
    }

    /// <summary>libtorch prints a warning if any other is asked for its grad.</summary>
    private bool KeepsGrad(Tracked tensor) => tensor.RetainsGrad || libtorch.IsLeaf(tensor.Pin);

    private void Join(Tracked tensor, nint address)
    {
        if (address == (tensor.Storage?.Address ?? 0))
        {
            return;
        }
        Leave(tensor.Storage);
        tensor.Storage = address == 0 ? null : storages.GetValueOrDefault(address) ?? (storages[address] = new(++lastId, address));
        tensor.Storage?.Users += 1;
    }

    private void Leave(Storage? storage)
    {
        if (storage is not null && --storage.Users == 0)
        {
            storages.Remove(storage.Address);
            FreedStorages.Add(storage.Id);
        }
    }

    private sealed class Storage(long id, nint address)
    {
        public long Id => id;

        public nint Address => address;

        public int Users { get; set; }

        public long Writes { get; set; }

        public bool IsExposed { get; set; }
    }

    private sealed class Tracked(long id)
    {
        public long Id => id;

        public nint Pin { get; set; }

        public Storage? Storage { get; set; }

        public bool RetainsGrad { get; set; }

        public (nint Identity, uint? Version) Grad { get; set; }

        public byte[] Description { get; set; } = [];

        public Blob[] Blobs { get; set; } = [];

        public (uint? Version, Storage? Storage, long? Writes) Stamp { get; set; }

        public long ShownIn { get; set; }

        public long ChangedIn { get; set; }
    }
}
