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
            if (type.Name == "DataLoader`2" && type.Assembly == typeof(Tensor).Assembly)
            {
                typeof(Loaders).GetMethod(nameof(Watch), BindingFlags.NonPublic | BindingFlags.Static)!
                    .MakeGenericMethod(type.GenericTypeArguments)
                    .Invoke(null, [made]);
            }
        }
    }

    /// <summary>Its class has moved, and its fields have become properties, since 0.100.</summary>
    private static void Watch<TSample, TBatch>(object loader)
    {
        FieldInfo? Optional(string name, string older) => Fields.Optional(loader.GetType(), $"<{name}>k__BackingField", older);
        FieldInfo? Needed(string name, string older) => Optional(name, older) ?? Fields.Find(loader.GetType(), name);

        if (Needed("sampler", "shuffler") is not { } samplerField || Needed("collate_fn", "collate_fn") is not { } collateField
            || Needed("dataset", "dataset")?.GetValue(loader) is not utils.data.Dataset<TSample> dataset)
        {
            return;
        }
        var sampler = (IEnumerable<long>)samplerField.GetValue(loader)!;
        // Before 0.102.5, one that does not shuffle counts by itself, where no index could be seen.
        if (Fields.Optional(loader.GetType(), "shuffle") is { } usesSampler && usesSampler.GetValue(loader) is false)
        {
            usesSampler.SetValue(loader, true);
            sampler = new Counted(() => dataset.Count);
        }
        (string Name, FieldInfo? Field)[] settings =
        [
            ("batch_size", Needed("batch_size", "batchSize")), ("drop_last", Needed("drop_last", "drop_last")),
            ("disposeBatch", Optional("DisposeBatch", "")), ("disposeDataset", Optional("DisposeDataset", "")),
        ];
        Watched.AddOrUpdate(loader,
        [
            .. from each in settings where each.Field is not null select (each.Name, each.Field!.GetValue(loader)),
            ("shuffle", sampler.GetType().Name == "FisherYatesShuffler"),
        ]);
        var collate = (Func<IEnumerable<TSample>, Device, TBatch>)collateField.GetValue(loader)!;
        var isTorchSharps = collate.Method.Module.Assembly == typeof(Tensor).Assembly;
        // The program's own dataset makes its samples with calls of its own. A TensorDataset's twin needs their indices.
        var byIndex = dataset is TensorDataset;
        samplerField.SetValue(loader, new Recorded(sampler));
        collateField.SetValue(loader, (Func<IEnumerable<TSample>, Device, TBatch>)((samples, device) =>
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

    /// <summary>It asks for the count at each step, and goes on after <c>Dispose</c>, as the loader's own counting does.</summary>
    private sealed class Counted(Func<long> count) : IEnumerable<long>, IEnumerator<long>
    {
        public long Current { get; private set; } = -1;

        object IEnumerator.Current => Current;

        public IEnumerator<long> GetEnumerator() => new Counted(count);

        IEnumerator IEnumerable.GetEnumerator() => GetEnumerator();

        public bool MoveNext() => ++Current < count();

        public void Reset() => Current = -1;

        public void Dispose() { }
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
