using System.Collections;

namespace SharpCheck.Host.Tapping;

internal interface IPrefetched
{
    object Source { get; }

    IList Items { get; }

    /// <summary>Whether TorchSharp read the sequence again during the call, and got other items.</summary>
    bool Changed { get; }

    void EndCall();
}

/// <summary>
/// A lazy argument, read once so that both sides get the same items. TorchSharp's first pass during the call gets
/// those items. Any other pass reads the source, as it would without sharpcheck: optimizers keep theirs.
/// </summary>
internal sealed class Prefetched<T>(IEnumerable<T> source) : IEnumerable<T>, IPrefetched
{
    private List<T> items = [.. source];
    private bool served;
    private bool ended;

    public object Source => source;

    public IList Items => items;

    public bool Changed { get; private set; }

    public void EndCall() => (ended, items) = (true, []);

    public IEnumerator<T> GetEnumerator()
    {
        if (ended)
        {
            return source.GetEnumerator();
        }
        var first = !served;
        served = true;
        return first ? items.GetEnumerator() : ReadAgain();
    }

    IEnumerator IEnumerable.GetEnumerator() => GetEnumerator();

    private IEnumerator<T> ReadAgain()
    {
        foreach (var (index, item) in source.Index())
        {
            Changed |= index >= items.Count || !(item is ValueType || ReferenceEquals(item, items[index]));
            yield return item;
        }
    }
}
