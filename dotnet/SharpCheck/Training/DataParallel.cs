using static TorchSharp.torch;

namespace SharpCheck.Training;

/// <summary>Data-parallel training in one process, which equals training one model on one device.</summary>
public static class DataParallel
{
    /// <summary>Builds a model for each device, gives all the first one's weights and buffers, and declares them as replicas.</summary>
    /// <param name="build">Makes a new model each time. Load a checkpoint in it, to start from one.</param>
    /// <param name="devices">One for each replica.</param>
    /// <param name="summed">Whether the loss is a sum over the samples. By default it is their mean.</param>
    public static T[] Replicate<T>(Func<T> build, IEnumerable<Device> devices, bool summed = false) where T : nn.Module
    {
        List<T> replicas = [];
        foreach (var device in devices)
        {
            var replica = build();
            MarkCaller();
            if (replicas.Count > 0 && AnyVersion.StateOf(replica).Select(each => each.Handle).Intersect(AnyVersion.StateOf(replicas[0]).Select(each => each.Handle)).Any())
            {
                throw new ArgumentException("Two of the models that it gave have a tensor in common. It must build a new model each time.", nameof(build));
            }
            AnyVersion.Move(replica, device);
            replicas.Add(replica);
            using var untracked = no_grad();
            foreach (var copies in replicas.Count > 1 ? Paired([replicas[0], replica], AnyVersion.StateOf) : [])
            {
                copies[1].copy_(copies[0]);
            }
        }
        if (replicas.Count == 0)
        {
            throw new ArgumentException("There is no device to replicate the model to. Give at least one.", nameof(devices));
        }
        Expect.Replicas(replicas, summed);
        return [.. replicas];
    }

    /// <summary>Trains on one batch: <see cref="Backward{T}(IReadOnlyList{T}, Func{T, Tensor[], Tensor}, Tensor[], bool, int)"/>, and a step of every optimizer.</summary>
    /// <returns>The one-device loss, on the first replica's device.</returns>
    public static Tensor Step<T>(
        IReadOnlyList<T> replicas, IEnumerable<optim.Optimizer> optimizers, Func<T, Tensor, Tensor, Tensor> lossOf, Tensor inputs, Tensor labels, bool summed = false)
        where T : nn.Module
    {
        var loss = Backward(replicas, (replica, parts) => lossOf(replica, parts[0], parts[1]), [inputs, labels], summed);
        foreach (var optimizer in optimizers)
        {
            optimizer.step();
        }
        return loss;
    }

    /// <summary>Splits a batch over the replicas, and leaves the one-device grads in each. Clip them and step afterwards.</summary>
    /// <param name="replicas">From <see cref="Replicate"/>. Their grads are cleared first.</param>
    /// <param name="lossOf">A replica's loss on its part of each tensor of the batch. The parts are on its device.</param>
    /// <param name="batch">The tensors to split. With fewer samples than replicas, some replicas do not run.</param>
    /// <param name="summed">Whether the loss is a sum over the samples. By default it is their mean.</param>
    /// <param name="dim">The dimension that counts the samples.</param>
    /// <returns>The one-device loss, on the first replica's device.</returns>
    public static Tensor Backward<T>(IReadOnlyList<T> replicas, Func<T, Tensor[], Tensor> lossOf, Tensor[] batch, bool summed = false, int dim = 0)
        where T : nn.Module
    {
        var lengths = batch.Select(each => each.size(dim)).ToArray();
        if (lengths.Distinct().Count() != 1)
        {
            throw new ArgumentException($"The batch's tensors must have equally many samples, and have [{string.Join(", ", lengths)}].", nameof(batch));
        }
        var devices = replicas.Select(DeviceOf).ToArray();
        var parts = batch.Select(each => each.tensor_split(replicas.Count, dim)).ToArray();
        var sizes = parts[0].Select(each => each.size(dim)).ToArray();
        var shares = Shares.Of(sizes, summed);
        List<Tensor> losses = [];
        for (var at = 0; at < replicas.Count; at++)
        {
            AnyVersion.ZeroGrad(replicas[at]);
            if (sizes[at] > 0)
            {
                var loss = lossOf(replicas[at], [.. parts.Select(each => AnyVersion.To(each[at], devices[at]))]);
                MarkCaller();
                AnyVersion.Backward(loss);
                losses.Add(AnyVersion.To(loss.detach(), devices[0]).mul(shares[at]));
            }
        }
        AllReduceGrads(replicas, sizes, summed);
        return losses.Aggregate((total, loss) => total.add(loss));
    }

    /// <summary>Gives every replica the one-device grads. A parameter that no replica has a grad for keeps none.</summary>
    /// <param name="replicas">Each has run a backward on its own part of the batch.</param>
    /// <param name="sizes">How many samples each had. By default they had equally many.</param>
    /// <param name="summed">Whether the loss is a sum over the samples. By default it is their mean.</param>
    public static void AllReduceGrads(IReadOnlyList<nn.Module> replicas, IReadOnlyList<long>? sizes = null, bool summed = false)
    {
        var shares = Shares.Of(sizes ?? [.. replicas.Select(_ => 1L)], summed);
        if (shares.Length != replicas.Count)
        {
            throw new ArgumentException($"There are {replicas.Count} replicas and {shares.Length} sizes. Give one for each.", nameof(sizes));
        }
        foreach (var copies in Paired(replicas, AnyVersion.ParametersOf))
        {
            using var scope = NewDisposeScope();
            var grads = copies.Select(AnyVersion.GradOf).ToArray();
            var parts = grads.Zip(shares).Where(each => each.First is not null && each.Second > 0)
                .Select(each => AnyVersion.To(each.First!, copies[0].device).mul(each.Second)).ToList();
            if (parts.Count > 0)
            {
                var total = parts.Aggregate((sum, part) => sum.add(part));
                foreach (var (parameter, grad) in copies.Zip(grads))
                {
                    (grad ?? AnyVersion.NewGrad(parameter)).copy_(total);
                }
            }
        }
    }

    // sharpcheck gives it a body. It would otherwise report the calls that follow a delegate at that delegate's last line.
    private static void MarkCaller()
    {
    }

    private static Device DeviceOf(nn.Module replica) =>
        AnyVersion.ParametersOf(replica).FirstOrDefault()?.device ?? throw new ArgumentException("The replicas have no parameters to train. Call RegisterComponents().");

    /// <summary>Each tensor of the model, as every replica has it.</summary>
    private static IEnumerable<Tensor[]> Paired(IReadOnlyList<nn.Module> replicas, Func<nn.Module, Tensor[]> tensorsOf)
    {
        var tensors = replicas.Select(tensorsOf).ToArray();
        if (tensors.Any(own => own.Length != tensors[0].Length || own.Zip(tensors[0]).Any(pair => !pair.First.shape.SequenceEqual(pair.Second.shape))))
        {
            throw new ArgumentException("The replicas are not built alike: their tensors differ in number or in shape.");
        }
        return Enumerable.Range(0, tensors[0].Length).Select(at => tensors.Select(own => own[at]).ToArray());
    }
}
