using System.Collections;
using System.Reflection;
using System.Runtime.CompilerServices;
using TorchSharp.Modules;
using static TorchSharp.torch;

namespace SharpCheck.Host.Tapping;

/// <summary>
/// Reports a DataLoader's batches from inside it. LINQ pulls them in code that is not woven, so there is no call to tap.
/// </summary>
internal static class Loaders
{
    private static readonly ConditionalWeakTable<object, (string, object?)[]> Watched = [];

    [ThreadStatic]
    private static List<long>? drawn;

    /// <summary>The step of a loader that this thread is in, if the program has begun it through a stand-in.</summary>
    private static Draw? CurrentDraw => Plumbing.Current?.Arguments is [_, _, Draw draw] ? draw : null;

    public static bool IsWatched(object loader) => Watched.TryGetValue(loader, out _);

    /// <summary>As they were when it was made.</summary>
    public static (string, object?)[] SettingsOf(object loader) => Watched.GetValue(loader, _ => []);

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
        Watched.AddOrUpdate(loader,
        [
            ("batch_size", loader.batch_size), ("drop_last", loader.drop_last), ("shuffle", loader.sampler.GetType().Name == "FisherYatesShuffler"),
            ("disposeBatch", loader.DisposeBatch), ("disposeDataset", loader.DisposeDataset),
        ]);
        var collate = loader.collate_fn;
        var isTorchSharps = collate.Method.Module.Assembly == typeof(Tensor).Assembly;
        // The program's own dataset makes its samples with calls of its own. A TensorDataset's twin needs their indices.
        var byIndex = loader.dataset is TensorDataset;
        Fields.Write(loader, "<sampler>k__BackingField", new Recorded(loader.sampler));
        Fields.Write(loader, "<collate_fn>k__BackingField", (Func<IEnumerable<TSample>, Device, TBatch>)((samples, device) =>
        {
            object?[] arguments = [loader, TakeDrawn(samples.Count()), byIndex ? null : samples];
            if (CurrentDraw is { } draw)
            {
                (draw.Collated, Stacks.Anchor) = (samples.Count(), Plumbing.Current!.Place!);
            }
            else
            {
                Stacks.AnchorAtCaller();
            }
            if (isTorchSharps)
            {
                return Tap.Report(BuiltInSites.Collate, arguments, () => collate(samples, device));
            }
            return collate(byIndex ? Tap.Report(BuiltInSites.Fetch, arguments, () => samples) : samples, device);
        }));
    }

    /// <summary>A loader draws a batch's indices and collates it on one thread.</summary>
    private static long[] TakeDrawn(int count)
    {
        long[] indices = [.. drawn!.TakeLast(count)];
        drawn!.Clear();
        return indices;
    }

    /// <summary>What a loader has done in one step.</summary>
    public sealed class Draw
    {
        public List<long> Indices { get; } = [];

        /// <summary>Whether its sampler has come to its end.</summary>
        public bool IsExhausted { get; set; }

        public int Collated { get; set; }
    }

    /// <summary>It passes every step on, as an iterator would not once it has ended.</summary>
    private sealed class Recorded(IEnumerable<long> sampler) : IEnumerable<long>
    {
        public IEnumerator<long> GetEnumerator() => new RecordedSteps(sampler);

        IEnumerator IEnumerable.GetEnumerator() => GetEnumerator();
    }

    private sealed class RecordedSteps(IEnumerable<long> sampler) : IEnumerator<long>
    {
        private IEnumerator<long>? steps;

        public long Current { get; private set; }

        object IEnumerator.Current => Current;

        public bool MoveNext()
        {
            if (!(steps ??= sampler.GetEnumerator()).MoveNext())
            {
                CurrentDraw?.IsExhausted = true;
                return false;
            }
            (drawn ??= []).Add(Current = steps.Current);
            CurrentDraw?.Indices.Add(Current);
            return true;
        }

        public void Reset() => steps?.Reset();

        public void Dispose() => steps?.Dispose();
    }
}
