using SharpCheck.Host.Weaving;

namespace SharpCheck.Host.Tapping;

/// <summary>A stretch of the run that one side controls: TorchSharp in a call, the program in a callback.</summary>
internal abstract class Frame(Frame? outer)
{
    public Frame? Outer => outer;

    /// <summary>A task keeps the frame that started it, and can outlive it.</summary>
    public bool IsOpen { get; set; } = true;
}

internal sealed class CallFrame(Frame? outer, long id, int siteId, CallSite site, object?[] arguments) : Frame(outer)
{
    private SemaphoreSlim? callbackTurn;

    public long Id => id;

    public int SiteId => siteId;

    public CallSite Site => site;

    public object?[] Arguments { get; set; } = arguments;

    /// <summary>Its event is being written, so any of the program's code that runs now is no callback of TorchSharp's.</summary>
    public bool IsBeingRead { get; set; }

    public Contents? Contents { get; set; }

    public Excerpt? Excerpt { get; set; }

    public object?[] ShownArguments => Excerpt is null ? Arguments : [Excerpt, .. Arguments.AsSpan(1)];

    /// <summary>What one of TorchVision's transforms has done within it.</summary>
    public List<object?>? Steps { get; set; }

    /// <summary>The tensors that TorchSharp has made in it.</summary>
    public List<Lifetimes.Life>? Made { get; set; }

    /// <summary>Where the program made a call of plumbing.</summary>
    public Place? Place { get; init; }

    public bool IsPlumbing => Place is not null;

    /// <summary>What is to be looked at when it ends: a custom function's context, or the scope that a tensor should leave.</summary>
    public object? Context { get; set; }

    public object? Receiver => site.HasReceiver() ? Arguments[0] : null;

    public bool RunsAutograd => site.Name is "backward" or "grad";

    /// <summary>
    /// False if it reaches those of its graph, and null if none that it does not show. Nothing tells which parameters the
    /// program's own optimizer holds, and its base class can change their grads.
    /// </summary>
    public bool? ReachesAllLeaves => RunsAutograd ? false : Receiver is TorchSharp.torch.optim.Optimizer optimizer && !OptimizerWriter.IsKnown(optimizer) ? true : null;

    /// <summary>Autograd can call back on one thread for each device, and the twin takes one callback at a time.</summary>
    public SemaphoreSlim CallbackTurn => LazyInitializer.EnsureInitialized(ref callbackTurn, () => new SemaphoreSlim(1));
}

internal sealed class CallbackFrame(Frame? outer, CallFrame call) : Frame(outer)
{
    public CallFrame Call => call;
}

/// <summary>A call made by program code that is itself part of a TorchSharp call, such as an override of <c>_to</c>.</summary>
internal sealed class MutedFrame(Frame? outer) : Frame(outer);
