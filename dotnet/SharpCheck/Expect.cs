using static TorchSharp.torch;

namespace SharpCheck;

/// <summary>
/// Declares what a hand-written multi-device loop is meant to be, so that sharpcheck can hold it to the rule that
/// training on several devices equals training one model on one. Outside a comparison, each method only reads its
/// sequence once.
/// </summary>
public static class Expect
{
    /// <summary>Declares copies of one model, each on its own device, that are trained on parts of each batch.</summary>
    /// <param name="modules">The replicas. Leave out a master copy that runs no batch.</param>
    /// <param name="summed">Whether their grads are summed. By default they are averaged.</param>
    /// <param name="sameBatch">Whether they are meant to get the same samples, as with other dropout or augmentation.</param>
    public static void Replicas(IEnumerable<nn.Module> modules, bool summed = false, bool sameBatch = false) =>
        Read(modules, nameof(modules));

    /// <inheritdoc cref="Replicas(IEnumerable{nn.Module}, bool, bool)"/>
    public static void Replicas(IEnumerable<nn.Module> modules, bool summed) => Read(modules, nameof(modules));

    /// <summary>Declares the parts of one embedding table, each on its own device.</summary>
    /// <param name="shards">One module for each part, in the table's order. Each has one parameter.</param>
    /// <param name="dim">The dimension along which the table is split: 1 for columns, or 0 for rows.</param>
    /// <param name="summed">Whether the devices' losses add up to the one-device loss. By default it is their mean.</param>
    /// <param name="rate">The whole table's first learning rate on one device. By default, that of the declared replicas.</param>
    public static void Shards(IEnumerable<nn.Module> shards, int dim = 1, bool summed = false, double? rate = null) =>
        Read(shards, nameof(shards));

    /// <summary>Declares the parts of one embedding table, each on its own device.</summary>
    /// <param name="shards">The parts, in the table's order.</param>
    /// <param name="dim">The dimension along which the table is split: 1 for columns, or 0 for rows.</param>
    /// <param name="summed">Whether the devices' losses add up to the one-device loss. By default it is their mean.</param>
    /// <param name="rate">The whole table's first learning rate on one device. By default, that of the declared replicas.</param>
    public static void Shards(IEnumerable<Tensor> shards, int dim = 1, bool summed = false, double? rate = null) =>
        Read(shards, nameof(shards));

    // A comparison has to read a lazy sequence. Reading it here too keeps the program the same with and without one.
    private static void Read<T>(IEnumerable<T> items, string name)
    {
        ArgumentNullException.ThrowIfNull(items, name);
        foreach (var _ in items)
        {
        }
    }
}
