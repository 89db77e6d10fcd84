using System.Runtime.InteropServices;
using SharpCheck.Host.Separate;

namespace SharpCheck.Host.Lifetimes;

/// <summary>A tensor that a call has asked for its handle, with how many held it or its storage then.</summary>
internal readonly record struct Input(Life Life, int Holders);

/// <summary>
/// The memory that the program's tensors hold, as it would be if the collector ran only when the program asks for it. It holds no
/// tensor and no storage. Its callers hold one lock.
/// </summary>
internal sealed class Ledger(Libtorch libtorch, TensorLayout layout)
{
    private readonly Dictionary<nint, Block> blocks = [];
    private readonly List<Life> lives = [], leaves = [];
    private readonly HashSet<Life> touchedLeaves = [];
    private readonly Stack<Holder> pending = [], held = [];
    private int ended;
    private long walks, settled;

    public Course Course { get; } = new();

    public Dictionary<Act, Source> Sources { get; } = [];

    /// <summary>The tensors that are followed, the oldest first.</summary>
    public List<Life> Lives
    {
        get
        {
            lives.RemoveAll(static each => each.Holders == 0);
            ended = 0;
            return lives;
        }
    }

    public int HoldersOf(nint handle) => TensorLayout.HoldersOf(handle) is > 0 and var holders ? holders + layout.StorageHoldersOf(handle) : 0;

    public Source SourceOf(Act act) => Sources.GetValueOrDefault(act) ?? (Sources[act] = new(act));

    public Life Add(object tensor, nint handle, Source source, long call, List<Input> inputs)
    {
        Tick();
        Life life = new(source, handle, Course.Now, call) { Holders = 1, Used = Course.Now, Tensor = GCHandle.Alloc(tensor, GCHandleType.Weak) };
        life.Block = Hold(handle, source);
        Link(life, inputs);
        life.MayHoldGpuMemory = life.Node is not null || life.Block is { Share.Device.Id.Type: not Libtorch.Cpu };
        source.Live++;
        (ended > lives.Count / 2 + 64 ? Lives : lives).Add(life);
        return life;
    }

    /// <summary>After a call in place, which may have given it another storage or another node.</summary>
    public void Refresh(Life life, List<Input> inputs)
    {
        if (life.Block is { } old && (layout.StorageOf(life.Handle) != old.Address || layout.BytesOf(life.Handle) != old.Bytes))
        {
            Tick();
            life.Block = Hold(life.Handle, life.Source);
            LetGo(old, life.Used);
        }
        if (!libtorch.IsLeaf(life.Handle))
        {
            var before = life.Node;
            Link(life, inputs);
            if (before is not null)
            {
                (life.Node ??= new() { Holders = 1 }).Held.Add(before);
            }
        }
    }

    /// <summary>A finalized tensor is followed until the next probe, so that nothing depends on when the collector has run.</summary>
    public void LoseHandle(Life life)
    {
        if (life.Handle != 0)
        {
            life.Handle = 0;
            DropAddress(life.Block);
            DropAddress(life.Grad);
        }
    }

    /// <param name="blame">Null if it has been disposed.</param>
    public void End(Life life, Pile? blame)
    {
        LoseHandle(life);
        life.Source.Live -= blame is null ? 1 : 0;
        life.Source.Internal -= blame is null && life.IsInternal ? 1 : 0;
        Release(life, life.Source.IsKept ? Course.Now : life.Used, blame);
        (life.Block, life.Grad, life.Node) = (null, null, null);
        ended++;
    }

    /// <summary>The program has collected, and so has freed what it had abandoned.</summary>
    public void FreeAbandoned()
    {
        foreach (var source in Sources.Values)
        {
            foreach (var share in source.Shares.Where(each => each.Abandoned > 0))
            {
                Course.Free(share, share.Abandoned);
                share.Abandoned = 0;
            }
            foreach (var pile in source.Piles.Where(each => each.Abandoned.Tensors > 0))
            {
                source.Live -= (int)pile.Abandoned.Tensors;
                source.Internal -= pile.IsInternal ? (int)pile.Abandoned.Tensors : 0;
                source.Collections++;
                pile.Abandoned = default;
            }
        }
    }

    /// <summary>What backward does to a graph.</summary>
    public void RunBackward(Source source, List<Input> roots, bool retainsGraph)
    {
        List<Node> nodes = [];
        Walk([.. roots.Select(each => each.Life)], NewWalk(), each =>
        {
            if (each is Node node)
            {
                nodes.Add(node);
                touchedLeaves.UnionWith(node.Leaves ?? []);
            }
        });
        RefreshGrads(source, touchedLeaves);
        touchedLeaves.Clear();
        foreach (var node in retainsGraph ? [] : nodes)
        {
            var saved = node.Held.FindAll(static part => part is Block);
            node.Held.RemoveAll(static part => part is Block);
            saved.ForEach(block => Release(block, Course.Now, null));
        }
    }

    /// <summary>Grads are made and dropped inside libtorch, with no tensor of TorchSharp's.</summary>
    /// <param name="only">The tensors whose grads may have changed, if that is known.</param>
    public void RefreshGrads(Source source, IEnumerable<Life>? only)
    {
        Tick();
        foreach (var leaf in (only ?? leaves).Where(static each => each is { IsLeaf: true, Handle: not 0 }))
        {
            var (old, handle) = (leaf.Grad, libtorch.IsLeaf(leaf.Handle) ? libtorch.GradOf(leaf.Handle) : 0);
            leaf.Grad = handle == 0 ? null : Hold(handle, source);
            libtorch.Dispose(handle);
            LetGo(old, Course.Now - 1);
        }
    }

    /// <summary>Brings <see cref="Course"/> up to now.</summary>
    public void Settle()
    {
        // The latest use first, so that the first walk to reach a block tells until when it is needed.
        var walk = NewWalk();
        Lives.ForEach(life => life.Used = life.Source.IsKept ? Course.Now : life.Used);
        var between = lives.FindAll(each => each.Used >= settled && each.Used < Course.Now);
        between.Sort(static (one, other) => other.Used.CompareTo(one.Used));
        // What the oldest hold has been told of them already.
        foreach (var life in lives.Where(each => each.Used >= Course.Now).Concat(between).Concat(lives.Where(each => each.Used < settled)))
        {
            Walk([life], walk, each =>
            {
                each.Used = Math.Max(each.Used, life.Used);
                if (each is Block block)
                {
                    Course.Need(block);
                }
            });
        }
        Course.CloseWindow();
        settled = Course.Now;
        leaves.RemoveAll(static each => each.Handle == 0);
        touchedLeaves.RemoveWhere(static each => each.Handle == 0);
    }

    public long NewWalk() => ++walks;

    /// <summary>Visits all that these hold and that this walk has not yet reached.</summary>
    public void Walk(ReadOnlySpan<Holder> roots, long walk, Action<Holder>? visit)
    {
        foreach (var root in roots)
        {
            pending.Push(root);
        }
        while (pending.TryPop(out var each))
        {
            if (each.Walk != walk)
            {
                each.Walk = walk;
                visit?.Invoke(each);
                each.AddHeldTo(pending);
            }
        }
    }

    private void Tick()
    {
        if (Course.IsWindowFull)
        {
            Settle();
        }
        Course.Tick();
    }

    /// <summary>The graph has saved an input if that has more holders after the call than before it.</summary>
    private void Link(Life life, List<Input> inputs)
    {
        var node = life.Node = inputs.Count > 0 && libtorch.RequiresGrad(life.Handle) ? new Node { Holders = 1 } : null;
        foreach (var (input, holders) in inputs)
        {
            input.Used = Course.Now;
            if (node is null || input.Handle == 0)
            {
                continue;
            }
            Keep(input == life ? null : input.Node);
            Keep(HoldersOf(input.Handle) > holders ? input.Block : null);
            if (!input.IsLeaf && libtorch.RequiresGrad(input.Handle) && libtorch.IsLeaf(input.Handle))
            {
                input.IsLeaf = true;
                leaves.Add(input);
            }
            if (input.IsLeaf)
            {
                (node.Leaves ??= []).Add(input);
                // In case a call that is not followed breaks the graph.
                touchedLeaves.Add(input);
            }
        }
        // Some nodes save their result.
        Keep(node is not null && layout.StorageHoldersOf(life.Handle) > 1 ? life.Block : null);

        void Keep(Holder? part)
        {
            if (part is not null)
            {
                part.Holders++;
                node!.Held.Add(part);
            }
        }
    }

    private Block? Hold(nint handle, Source source)
    {
        if (TensorLayout.HoldersOf(handle) == 0 || layout.StorageOf(handle) is not (not 0 and var address))
        {
            return null;
        }
        var bytes = layout.BytesOf(handle);
        if (!blocks.TryGetValue(address, out var block) || block.Bytes != bytes)
        {
            var id = libtorch.DeviceOf(handle);
            if (id.Type == Libtorch.Meta)
            {
                return null;
            }
            Course.Allocate(blocks[address] = block = new(address, bytes, ShareOf(source, id)));
        }
        block.Holders++;
        block.Handles++;
        return block;
    }

    private Share ShareOf(Source source, (int Type, int Index) id)
    {
        foreach (var known in source.Shares)
        {
            if (known.Device.Id.Type == id.Type && known.Device.Id.Index == id.Index)
            {
                return known;
            }
        }
        return NewShare(source, id.Type, id.Index);
    }

    private Share NewShare(Source source, int type, int index)
    {
        var device = Course.Devices.Find(each => each.Id.Type == type && each.Id.Index == index);
        if (device is null)
        {
            Course.Devices.Add(device = new(type, index));
        }
        Share share = new(source, device);
        source.Shares.Add(share);
        device.Shares.Add(share);
        return share;
    }

    private void LetGo(Block? block, long used)
    {
        DropAddress(block);
        Release(block, used, null);
    }

    private void DropAddress(Block? block)
    {
        if (block is not null && --block.Handles == 0 && blocks.GetValueOrDefault(block.Address) == block)
        {
            blocks.Remove(block.Address);
        }
    }

    /// <summary>With no recursion, since a graph can be as long as the run.</summary>
    private void Release(Holder? first, long used, Pile? blame)
    {
        LoseHolder(first, used, blame);
        while (pending.TryPop(out var freed))
        {
            freed.AddHeldTo(held);
            while (held.TryPop(out var part))
            {
                LoseHolder(part, freed.Used, freed.Blame);
            }
            if (freed is Block block)
            {
                Course.Need(block);
                if (block.Blame is { } pile)
                {
                    block.Share.Abandoned += block.Bytes;
                    pile.Source.PileOf(block.Share.Device, pile.IsInternal).Abandoned.Bytes += block.Bytes;
                }
                else
                {
                    Course.Free(block.Share, block.Bytes);
                }
            }
        }
    }

    private void LoseHolder(Holder? holder, long used, Pile? blame)
    {
        if (holder is null)
        {
            return;
        }
        holder.Used = Math.Max(holder.Used, used);
        holder.Blame ??= blame;
        if (--holder.Holders == 0)
        {
            pending.Push(holder);
        }
    }
}
