using static TorchSharp.torch;

namespace SharpCheck;

/// <summary>A module whose grads are averaged over the ranks. <c>Distributed.DataParallel</c> makes one.</summary>
public sealed class DistributedDataParallel<T, TResult> : nn.Module<T, TResult>
{
    private readonly DistributedReducer reducer;

    internal DistributedDataParallel(nn.Module<T, TResult> module, bool findUnusedParameters, bool broadcastBuffers)
        : base("DistributedDataParallel")
    {
        this.module = module;
        reducer = new(this, module, findUnusedParameters, broadcastBuffers);
    }

    /// <summary>The module that is wrapped. Call it, or save it, to leave the other ranks out.</summary>
    public nn.Module<T, TResult> module { get; }

    /// <inheritdoc/>
    public override TResult forward(T input) => reducer.Forward([input], () => module.call(input));

    /// <summary>Until the result is disposed, a forward leaves its grads to accumulate on this rank alone.</summary>
    public IDisposable no_sync() => reducer.Pause();

    /// <inheritdoc/>
    protected override void Dispose(bool disposing)
    {
        if (disposing)
        {
            reducer.Release();
        }
        base.Dispose(disposing);
    }
}

/// <inheritdoc cref="DistributedDataParallel{T, TResult}"/>
public sealed class DistributedDataParallel<T1, T2, TResult> : nn.Module<T1, T2, TResult>
{
    private readonly DistributedReducer reducer;

    internal DistributedDataParallel(nn.Module<T1, T2, TResult> module, bool findUnusedParameters, bool broadcastBuffers)
        : base("DistributedDataParallel")
    {
        this.module = module;
        reducer = new(this, module, findUnusedParameters, broadcastBuffers);
    }

    /// <inheritdoc cref="DistributedDataParallel{T, TResult}.module"/>
    public nn.Module<T1, T2, TResult> module { get; }

    /// <inheritdoc/>
    public override TResult forward(T1 input1, T2 input2) => reducer.Forward([input1, input2], () => module.call(input1, input2));

    /// <inheritdoc cref="DistributedDataParallel{T, TResult}.no_sync"/>
    public IDisposable no_sync() => reducer.Pause();

    /// <inheritdoc/>
    protected override void Dispose(bool disposing)
    {
        if (disposing)
        {
            reducer.Release();
        }
        base.Dispose(disposing);
    }
}

/// <inheritdoc cref="DistributedDataParallel{T, TResult}"/>
public sealed class DistributedDataParallel<T1, T2, T3, TResult> : nn.Module<T1, T2, T3, TResult>
{
    private readonly DistributedReducer reducer;

    internal DistributedDataParallel(nn.Module<T1, T2, T3, TResult> module, bool findUnusedParameters, bool broadcastBuffers)
        : base("DistributedDataParallel")
    {
        this.module = module;
        reducer = new(this, module, findUnusedParameters, broadcastBuffers);
    }

    /// <inheritdoc cref="DistributedDataParallel{T, TResult}.module"/>
    public nn.Module<T1, T2, T3, TResult> module { get; }

    /// <inheritdoc/>
    public override TResult forward(T1 input1, T2 input2, T3 input3) => reducer.Forward([input1, input2, input3], () => module.call(input1, input2, input3));

    /// <inheritdoc cref="DistributedDataParallel{T, TResult}.no_sync"/>
    public IDisposable no_sync() => reducer.Pause();

    /// <inheritdoc/>
    protected override void Dispose(bool disposing)
    {
        if (disposing)
        {
            reducer.Release();
        }
        base.Dispose(disposing);
    }
}
