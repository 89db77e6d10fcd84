using System.Text.Json.Nodes;
using static TorchSharp.torch;

namespace SharpCheck;

/// <summary>How <see cref="Distributed.AllReduce"/> combines the ranks' values.</summary>
public enum ReduceOp
{
    /// <summary>Their sum.</summary>
    Sum,
    /// <summary>Their mean. The tensor must not hold integers.</summary>
    Average,
    /// <summary>Their product.</summary>
    Product,
    /// <summary>The smallest.</summary>
    Min,
    /// <summary>The largest.</summary>
    Max,
}

/// <summary>
/// torch.distributed, for a program that sharpcheck runs with <c>--ranks</c> or under torchrun. Every rank must make the
/// same calls in the same order. Autograd does not see them. Anywhere else the program is the only rank of its job.
/// </summary>
public static class Distributed
{
    /// <summary>This process's number in the job, from 0.</summary>
    public static int Rank => DistributedJob.Current?.Rank ?? 0;

    /// <summary>This process's number on its machine, which is the index of the GPU that it should use.</summary>
    public static int LocalRank => DistributedJob.Current?.LocalRank ?? 0;

    /// <summary>The number of processes in the job.</summary>
    public static int WorldSize => DistributedJob.Current?.WorldSize ?? 1;

    /// <summary>Combines the tensor with those of the other ranks, in place, and returns it.</summary>
    public static Tensor AllReduce(Tensor tensor, ReduceOp op = ReduceOp.Sum)
    {
        if (op == ReduceOp.Average && !tensor.is_floating_point() && !tensor.is_complex())
        {
            throw new ArgumentException($"An average cannot be written to a tensor of {tensor.dtype}. Convert it to a float type first.", nameof(tensor));
        }
        return Collective(nameof(AllReduce), [tensor], new() { ["op"] = op.ToString() })[0];
    }

    /// <summary>Every rank's tensor, in the order of the ranks. They must have one shape and one dtype.</summary>
    public static Tensor[] AllGather(Tensor tensor)
    {
        var gathered = Enumerable.Range(0, WorldSize).Select(_ => empty(tensor.shape, tensor.dtype, tensor.device)).ToArray();
        if (DistributedJob.Current is null)
        {
            using var values = tensor.detach();
            gathered[0].copy_(values);
        }
        return Collective(nameof(AllGather), [tensor, .. gathered], [])[1..];
    }

    /// <summary>Overwrites the tensor with that of the rank <paramref name="source"/>, and returns it.</summary>
    public static Tensor Broadcast(Tensor tensor, int source = 0)
    {
        if (source < 0 || source >= WorldSize)
        {
            throw new ArgumentOutOfRangeException(nameof(source), $"There is no rank {source}: the job's ranks are 0 to {WorldSize - 1}.");
        }
        return Collective(nameof(Broadcast), [tensor], new() { ["source"] = source })[0];
    }

    /// <summary>Waits until every rank has got here.</summary>
    public static void Barrier() => Collective(nameof(Barrier), [], []);

    /// <summary>
    /// Wraps a module in PyTorch's DistributedDataParallel. Every rank gets rank 0's weights at once, and from then on
    /// <c>backward</c> averages the grads over the ranks. Move the module to its device first.
    /// </summary>
    /// <param name="module">The model, which is left as it is and becomes the wrapper's <c>module</c>.</param>
    /// <param name="findUnusedParameters">Allows a step in which some parameters get no grad.</param>
    /// <param name="broadcastBuffers">Gives every rank rank 0's buffers before each forward.</param>
    public static DistributedDataParallel<T, TResult> DataParallel<T, TResult>(
        nn.Module<T, TResult> module, bool findUnusedParameters = false, bool broadcastBuffers = true) =>
        new(module, findUnusedParameters, broadcastBuffers);

    /// <inheritdoc cref="DataParallel{T, TResult}"/>
    public static DistributedDataParallel<T1, T2, TResult> DataParallel<T1, T2, TResult>(
        nn.Module<T1, T2, TResult> module, bool findUnusedParameters = false, bool broadcastBuffers = true) =>
        new(module, findUnusedParameters, broadcastBuffers);

    /// <inheritdoc cref="DataParallel{T, TResult}"/>
    public static DistributedDataParallel<T1, T2, T3, TResult> DataParallel<T1, T2, T3, TResult>(
        nn.Module<T1, T2, T3, TResult> module, bool findUnusedParameters = false, bool broadcastBuffers = true) =>
        new(module, findUnusedParameters, broadcastBuffers);

    private static Tensor[] Collective(string name, Tensor[] tensors, JsonObject request)
    {
        DistributedJob.Tracer?.MarkCaller();
        request["tensors"] = DistributedJob.Handles(tensors);
        DistributedJob.Current?.Ask(name, request);
        DistributedJob.Tracer?.Tell(DistributedNews.Received, [tensors]);
        return tensors;
    }
}
