using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using TorchSharp;

namespace SharpCheck.Host.Lifetimes;

/// <summary>
/// Asks the collector which tensors the program can still reach, without having any of them freed. For the length of one collection,
/// scopes lose their contents, and all tensors are in an object that only its finalizer keeps. A weak handle is cleared before that
/// counts. Another thread that needs a scope's contents waits for them.
/// </summary>
internal sealed class Reachability
{
    /// <summary>Tensors that were found to be out of reach, and that the collector has not yet come to by itself.</summary>
    private readonly List<GCHandle> spared = [];

    public void Spare(GCHandle tensor) => spared.Add(tensor);

    /// <summary>What survives a collection is freed later than it would have been, so a large amount is left to the next probe's.</summary>
    public void StopSparing()
    {
        spared.ForEach(static each => each.Free());
        spared.Clear();
    }

    /// <summary>Sets <see cref="Life.IsUnreachable"/> and <see cref="Life.Scope"/>.</summary>
    public void Probe(List<Life> lives)
    {
        var handle = Hide(lives);
        GC.Collect();
        var keeper = (Keeper)handle.Target!;
        handle.Free();
        keeper.IsDone = true;
        for (var at = 0; at < keeper.Scopes.Count; at++)
        {
            Interlocked.CompareExchange(ref Scopes.ContentsOf(keeper.Scopes[at]), keeper.Contents[at], null);
        }
        lives.ForEach(static life => life.IsUnreachable |= life.Tensor.Target is null);
        for (var at = 0; at < keeper.Tensors.Count; at++)
        {
            var weak = at < lives.Count ? lives[at].Tensor : spared[at - lives.Count];
            if ((weak.Target = keeper.Tensors[at]) is { } tensor)
            {
                GC.ReRegisterForFinalize(tensor);
            }
        }
        // The keeper itself will outlive another collection.
        keeper.Tensors.Clear();
        keeper.Scopes.Clear();
        keeper.Contents.Clear();
    }

    /// <summary>Its own method, so that no local is left to hold a tensor.</summary>
    [MethodImpl(MethodImplOptions.NoInlining)]
    private GCHandle Hide(List<Life> lives)
    {
        Keeper keeper = new();
        foreach (var life in lives)
        {
            var scope = Keep(life.Tensor) is { } tensor ? Scopes.OwnerOf(tensor) : null;
            life.Scope = scope is null ? null : Scopes.OpeningOf(scope);
            if (scope is not null && Interlocked.Exchange(ref Scopes.ContentsOf(scope), null) is { } contents)
            {
                keeper.Scopes.Add(scope);
                keeper.Contents.Add(contents);
            }
        }
        spared.ForEach(each => Keep(each));
        return GCHandle.Alloc(keeper, GCHandleType.WeakTrackResurrection);

        torch.Tensor? Keep(GCHandle weak)
        {
            var tensor = (torch.Tensor?)weak.Target;
            keeper.Tensors.Add(tensor);
            if (tensor is not null)
            {
#pragma warning disable CA1816 // It is registered again after the collection.
                GC.SuppressFinalize(tensor);
#pragma warning restore CA1816
            }
            return tensor;
        }
    }

    private sealed class Keeper
    {
        public volatile bool IsDone;

        /// <summary>Another thread may cause a second collection before the first has been read.</summary>
        ~Keeper()
        {
            if (!IsDone)
            {
                GC.ReRegisterForFinalize(this);
            }
        }

        public List<object?> Tensors { get; } = [];

        public List<DisposeScope> Scopes { get; } = [];

        public List<HashSet<IDisposable>> Contents { get; } = [];
    }
}
