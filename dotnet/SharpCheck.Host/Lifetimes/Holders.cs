using System.Runtime.InteropServices;

namespace SharpCheck.Host.Lifetimes;

/// <summary>Something that keeps memory alive, and is counted as libtorch counts it.</summary>
internal abstract class Holder
{
    public int Holders;

    /// <summary>The time of its last use. PyTorch needs it until then.</summary>
    public long Used;

    /// <summary>Set where a tensor that was never disposed has held it. It is then not freed until the program collects.</summary>
    public Pile? Blame;

    /// <summary>The latest walk that has reached it.</summary>
    public long Walk;

    public abstract void AddHeldTo(Stack<Holder> held);
}

/// <summary>A storage, which views share.</summary>
internal sealed class Block(nint address, long bytes, Share share) : Holder
{
    /// <summary>Of those that hold it, the ones that prove its address to be still its own.</summary>
    public int Handles;

    /// <summary>The first time for which <see cref="Course"/> has not yet counted it as needed.</summary>
    public long Uncounted;

    public nint Address => address;

    public long Bytes => bytes;

    public Share Share => share;

    public override void AddHeldTo(Stack<Holder> held) { }
}

/// <summary>A node of autograd's graph.</summary>
internal sealed class Node : Holder
{
    /// <summary>The nodes of its inputs, and the blocks that it has saved for backward.</summary>
    public List<Holder> Held { get; } = [];

    /// <summary>Its inputs that get a grad.</summary>
    public List<Life>? Leaves;

    public override void AddHeldTo(Stack<Holder> held)
    {
        foreach (var each in Held)
        {
            held.Push(each);
        }
    }
}

/// <summary>The life of one <c>Tensor</c> object. It must not lead back to that.</summary>
internal sealed class Life(Source source, nint handle, long born, long call) : Holder
{
    /// <summary>0 once the tensor is disposed or finalized.</summary>
    public nint Handle = handle;

    public GCHandle Tensor;
    public Block? Block, Grad;
    public Node? Node;
    public Act? Disposal;

    /// <summary>The scope that held it at the latest probe.</summary>
    public Act? Scope;

    /// <summary>TorchSharp has made it, and has not given it to the program.</summary>
    public bool IsInternal;

    public bool IsLeaf, IsUnreachable, MayHoldGpuMemory;

    /// <summary>How often the program had collected when it was found to be out of reach and in no scope.</summary>
    public int AbandonedAfter = int.MaxValue;

    public Source Source { get; } = source;

    /// <summary>Among those of its source, from 0.</summary>
    public long Number { get; } = source.Made++;

    public long Born => born;

    public long Call => call;

    public override void AddHeldTo(Stack<Holder> held)
    {
        foreach (var each in (ReadOnlySpan<Holder?>)[Node, Grad, Block])
        {
            if (each is not null)
            {
                held.Push(each);
            }
        }
    }
}
