namespace SharpCheck;

/// <summary>Splits a data set over the ranks, as PyTorch's sampler of that name does. Every rank gets equally many samples.</summary>
/// <param name="count">The number of samples in the data set.</param>
/// <param name="shuffle">Whether each epoch has an order of its own. All ranks work out the same one.</param>
/// <param name="seed">For the shuffle. It must be the same on all ranks.</param>
/// <param name="dropLast">Leaves out the samples that do not divide by the number of ranks. By default, the first ones are repeated.</param>
public sealed class DistributedSampler(long count, bool shuffle = true, int seed = 0, bool dropLast = false)
{
    private readonly long count = count > 0 ? count : throw new ArgumentOutOfRangeException(nameof(count), "The data set must have a sample.");

    /// <summary>How many samples each rank gets in an epoch.</summary>
    public long Count => (dropLast ? count : count + Distributed.WorldSize - 1) / Distributed.WorldSize;

    /// <summary>This rank's samples for one epoch. A <c>DataLoader</c> takes them as its shuffler.</summary>
    public long[] Indices(int epoch)
    {
        var order = new long[count];
        for (long at = 0; at < count; at++)
        {
            order[at] = at;
        }
        if (shuffle)
        {
            new Random(unchecked(seed + epoch)).Shuffle(order);
        }
        return [.. Enumerable.Range(0, checked((int)Count)).Select(at => order[(((long)at * Distributed.WorldSize) + Distributed.Rank) % count])];
    }

    /// <summary>The same in batches, of which the last may be short.</summary>
    public IEnumerable<long[]> Batches(int epoch, int batchSize) => Indices(epoch).Chunk(batchSize);
}
