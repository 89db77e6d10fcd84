using System.Runtime.InteropServices;
using SharpCheck.Host.Tapping;

namespace SharpCheck.Host.Separate;

/// <summary>Sends each event to a checker in another process, with whatever it does not yet know of the tensors in it.</summary>
internal sealed class Recorder(Connection connection, TrackedTensors tensors, TensorReader reader, Blobs blobs, GlobalState state) : IListener
{
    private const int WantsStack = 1, ExposesMemory = 2, OnlyReads = 4;
    private readonly Packer heading = new(), content = new();
    private readonly List<Blob> arrays = [], earlierArrays = [];
    private long bytesSent;
    private int answer;
    private bool hasUnversionedWrites;

    /// <summary>For the next event.</summary>
    public void DistrustVersions() => hasUnversionedWrites = true;

    public bool Hear(EventKind kind, CallFrame call, ReadOnlySpan<long> words)
    {
        var isDistrusted = Interlocked.Exchange(ref hasUnversionedWrites, false);
        tensors.BeginEvent(followsWrites: isDistrusted || (kind != EventKind.Call && (answer & OnlyReads) == 0));
        if (kind == EventKind.Call)
        {
            tensors.SweepIfDue(bytesSent);
            bytesSent = 0;
        }
        else if (kind == EventKind.Return && call is { Site.Name: "retain_grad", Receiver: TorchSharp.torch.Tensor { IsInvalid: false } retaining })
        {
            tensors.Show(retaining.Handle, retainsGrad: true);
        }
        var leaves = kind == EventKind.Return && call.ReachesAllLeaves is { } all ? tensors.ShowLeaves(all || isDistrusted) : [];
        content.Clear();
        new WordPacker(words, content, tensors, blobs, arrays).Value();
        // A return shows its call's arrays again.
        earlierArrays.ForEach(blobs.Release);
        earlierArrays.Clear();
        earlierArrays.AddRange(arrays);
        arrays.Clear();

        WriteHeading(kind, leaves);
        answer = connection.Send(heading, content, blobs.Unsent);
        if ((answer & ExposesMemory) != 0)
        {
            tensors.Expose();
        }
        bytesSent += blobs.Unsent.Sum(static each => each.Length);
        blobs.Unsent.Clear();
        reader.DropCopies();
        return (answer & WantsStack) != 0;
    }

    /// <summary>In the order of <c>_Heading</c> in <c>capture/separate/stream.py</c>.</summary>
    private void WriteHeading(EventKind kind, long[] leaves)
    {
        heading.Clear();
        heading.List(11);
        heading.Text("event");
        state.WriteChanges(heading);
        heading.List(blobs.Unsent.Count);
        foreach (var (id, _, length) in blobs.Unsent)
        {
            heading.Integers([id, length]);
        }
        heading.List(tensors.ChangeCount);
        heading.Append(tensors.Changes);
        heading.Integers(leaves);
        Take(blobs.Released);
        // The checker hears of these before a call, and not within one.
        Take(kind == EventKind.Call ? tensors.FreedTensors : []);
        Take(kind == EventKind.Call ? tensors.FreedStorages : []);
        heading.Flag(tensors.HasDoubt);

        void Take(List<long> numbers)
        {
            heading.Integers(CollectionsMarshal.AsSpan(numbers));
            numbers.Clear();
        }
    }
}
