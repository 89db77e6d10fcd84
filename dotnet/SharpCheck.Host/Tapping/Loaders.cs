using System.Reflection;
using TorchSharp.Modules;
using static TorchSharp.torch;

namespace SharpCheck.Host.Tapping;

/// <summary>
/// Reports a DataLoader's batches from inside it. LINQ pulls them in code that is not woven, so there is no call to tap.
/// </summary>
internal static class Loaders
{
    [ThreadStatic]
    private static List<long>? drawn;

    public static void WatchIfLoader(object made)
    {
        for (var type = made.GetType(); type is not null; type = type.BaseType)
        {
            if (type.IsGenericType && type.GetGenericTypeDefinition() == typeof(DataLoader<,>))
            {
                typeof(Loaders).GetMethod(nameof(Watch), BindingFlags.NonPublic | BindingFlags.Static)!
                    .MakeGenericMethod(type.GenericTypeArguments)
                    .Invoke(null, [made]);
            }
        }
    }

    private static void Watch<TSample, TBatch>(DataLoader<TSample, TBatch> loader)
    {
        var collate = loader.collate_fn;
        var isTorchSharps = collate.Method.Module.Assembly == typeof(Tensor).Assembly;
        // The program's own dataset makes its samples with calls of its own. A TensorDataset's twin needs their indices.
        var byIndex = loader.dataset is TensorDataset;
        Fields.Write(loader, "<sampler>k__BackingField", Recorded(loader.sampler));
        Fields.Write(loader, "<collate_fn>k__BackingField", (Func<IEnumerable<TSample>, Device, TBatch>)((samples, device) =>
        {
            object?[] arguments = [loader, TakeDrawn(samples.Count()), byIndex ? null : samples];
            Stacks.AnchorAtCaller();
            if (isTorchSharps)
            {
                return Tap.Report(BuiltInSites.Collate, arguments, () => collate(samples, device));
            }
            return collate(byIndex ? Tap.Report(BuiltInSites.Fetch, arguments, () => samples) : samples, device);
        }));
    }

    private static IEnumerable<long> Recorded(IEnumerable<long> sampler)
    {
        foreach (var index in sampler)
        {
            (drawn ??= []).Add(index);
            yield return index;
        }
    }

    /// <summary>A loader draws a batch's indices and collates it on one thread.</summary>
    private static long[] TakeDrawn(int count)
    {
        long[] indices = [.. drawn!.TakeLast(count)];
        drawn!.Clear();
        return indices;
    }
}
