using TorchSharp.Modules;
using static TorchSharp.torch;

namespace SharpCheck.Training;

/// <summary>
/// An embedding table that is split by column over devices, and trains as the whole table would on one. Its backward applies
/// each device's share, so the shards step with no reduction and at the one-device rate. Do not move it.
/// </summary>
public sealed class ShardedEmbedding : nn.Module<Tensor[], Tensor[]>
{
    private readonly bool summed;

    /// <summary>Copies the table's columns to the devices, and declares the shards.</summary>
    /// <param name="table">The first weights, with one row for each id.</param>
    /// <param name="devices">One for each shard.</param>
    /// <param name="summed">Whether each device's loss is a sum over its samples. By default it is their mean.</param>
    public ShardedEmbedding(Tensor table, IReadOnlyList<Device> devices, bool summed = false) : base(nameof(ShardedEmbedding))
    {
        if (table.dim() != 2 || devices.Count == 0 || devices.Count > table.size(1))
        {
            throw new ArgumentException(
                $"A table of shape [{string.Join(", ", table.shape)}] cannot be split by column over {devices.Count} devices. " +
                "It needs two dimensions, at least one device, and a column for each device.");
        }
        this.summed = summed;
        var columns = table.detach().tensor_split(devices.Count, 1);
        Shards = [.. columns.Zip(devices, (part, device) => nn.Parameter(AnyVersion.To(part.contiguous().clone(), device)))];
        for (var at = 0; at < Shards.Count; at++)
        {
            register_parameter($"shard{at}", Shards[at]);
        }
        Expect.Shards(Shards, 1, summed);
    }

    /// <summary>Each device's columns. They are the module's parameters.</summary>
    public IReadOnlyList<Parameter> Shards { get; }

    /// <summary>A copy of the whole table, on the CPU.</summary>
    public Tensor Table() => cat(Shards.Select(shard => shard.detach().cpu()).ToList(), 1);

    /// <summary>For each device's ids, whose first dimension counts its samples, their whole rows on that device.</summary>
    public override Tensor[] forward(Tensor[] ids)
    {
        if (ids.Length != Shards.Count)
        {
            throw new ArgumentException($"There are {Shards.Count} shards and {ids.Length} tensors of ids. Give one for each.", nameof(ids));
        }
        var shares = Shares.Of([.. ids.Select(own => own.dim() > 0 ? own.size(0) : 1)], summed);
        return [.. ids.Select((own, at) =>
        {
            var columns = Shards.Select(shard => WithShare(shard.index_select(0, AnyVersion.To(own.flatten(), shard.device)), shares[at]));
            var rows = cat(columns.Select(part => AnyVersion.To(part, Shards[at].device)).ToList(), 1);
            return rows.reshape(own.shape.Append(rows.size(1)).ToArray());
        })];
    }

    /// <summary>The same values, with a factor on their grad.</summary>
    private static Tensor WithShare(Tensor values, double share) => values.detach().add(values.sub(values.detach()).mul(share));
}
