using System.Text.Json;
using SharpCheck.Host.Tapping;

namespace SharpCheck.Record.Recording;

/// <summary>Writes the host's messages as a trace's events, as <c>capture/decoding.py</c> and <c>capture/trace/encoding.py</c> do.</summary>
internal sealed class TraceEvents
{
    private readonly TraceFile trace;
    private readonly TraceTensors tensors;
    private readonly TraceValues values;
    private readonly TraceSites sites;
    private readonly Steps steps = new();
    private readonly Dictionary<long, Site> open = [];
    private readonly HashSet<Site> withStack = [];
    private Fields state = [], modes = [];

    public TraceEvents(TraceFile trace, TraceSites sites)
    {
        (this.trace, this.sites, tensors) = (trace, sites, new(trace));
        values = new(tensors);
    }

    public int? MostSteps { get; init; }

    public int StepsDone => steps.Done;

    public long Calls { get; private set; }

    public Site? LastSite { get; private set; }

    /// <summary>Whether the latest message began the step after the last, and was left out.</summary>
    public bool IsPastLastStep { get; private set; }

    /// <summary>Returns whether the call stack is wanted. No finding is known here, so each place gives its first.</summary>
    public bool Write(object?[] heading, object?[] content, Func<long, Stream> sourceOfBlob)
    {
        if (heading is not [_, long modeBits, var settings, OrderedDictionary<object, object?> generators, object?[] blobs, object?[] changes, _, object?[] released, object?[] freedTensors, object?[] freedStorages, bool hasDoubt])
        {
            throw new InvalidDataException("This is no event's heading.");
        }
        foreach (var blob in blobs.Select(each => ((object?[])each!).Cast<long>().ToArray()))
        {
            tensors.Blobs[blob[0]] = trace.Store(sourceOfBlob(blob[1]), blob[1]);
        }
        NoteState(modeBits, values.Named(settings)!, generators);
        if ((changes.Count(change => !tensors.Update((object?[])change!)) > 0 || hasDoubt) && LastSite is { } last)
        {
            Add("plumbing", new Fields().With("site", sites.Written(last with { Type = "Unfollowed.Tensor" })));
        }
        var reached = WriteEvent(content, new Fields().With("tensors storages", freedTensors, freedStorages));
        Array.ForEach(freedTensors, id => tensors.Forget((long)id!));
        Array.ForEach(released, id => tensors.Blobs.Remove((long)id!));
        return reached is not null && withStack.Add(reached);
    }

    /// <summary>No check reads libtorch's stack, which is long and names the machine's folders.</summary>
    public static string WithoutNativeStack(string message) => message.ReplaceLineEndings("\n").Split("\nException raised from")[0].Trim();

    private static Fields? Error(object? error) =>
        TraceValues.Parts(error) is [var id, var type, string message] ? new Fields().With("id type message", id, type, WithoutNativeStack(message)) : null;

    /// <summary>The place whose call has ended, if one has.</summary>
    private Site? WriteEvent(object?[] content, Fields freed)
    {
        var (call, fields) = ((long)content[1]!, new Fields().With("call thread", content[1], content[2]));
        switch ((EventKind)(long)content[0]!, content[3..])
        {
            case (EventKind.Call, [long number, var anchor, var parent, var given, var objects]):
                var arguments = (object?[])values.Of(given)!;
                var site = sites.Of(number, anchor, arguments is [Fields first, ..] ? first.GetValueOrDefault("type") as string : null);
                if (IsPastLastStep = steps.Done >= MostSteps && parent is null && steps.BeginsAnother(site, arguments))
                {
                    return null;
                }
                if (objects is not null || freed.Values.Any(each => each is object?[] and not []))
                {
                    Add("freed", freed.With("objects", objects));
                }
                (LastSite, open[call], Calls) = (site, site, Calls + 1);
                Add("call", fields.With("site parent arguments", sites.Written(site), parent, arguments));
                return null;
            case (EventKind.Return, [var place, var left, var result, var error, var reread, var reach, var settings]):
                open.Remove(call, out var ended);
                fields.With("result error arguments content reread", values.Of(result), Error(error), values.Of(left), Content(ended!, place), reread);
                Add("return", fields.With("leaves settings", reach is null ? null : tensors.Leaves(), values.Named(settings)));
                steps.Note(ended!, (object?[])fields["arguments"]!, hasGrad: !modes.ContainsKey("no_grad"));
                return ended;
            case (EventKind.Enter, [var callback, var receiver, var passed, var optimizer]):
                Add("enter", fields.With("callback receiver arguments optimizer", callback, receiver, values.Of(passed), values.Of(optimizer)));
                return null;
            case (EventKind.Exit, [var result, var error]):
                Add("exit", fields.With("result error", values.Of(result), Error(error)));
                return null;
            case (EventKind.Plumbing, [long number, var anchor, var passed, var result, var error]):
                var helper = sites.Of(number, anchor, null);
                Add("plumbing", new Fields().With("site arguments result error", sites.Written(helper), values.Of(passed), values.Of(result), Error(error)));
                return helper;
            case (EventKind.Stack, [object?[] frames]):
                Add("stack", new Fields().With("frames", [frames.Select(TraceValues.Parts).Select(frame => new Fields().With("method line file", frame![0], frame[1], sites.NameOf((string?)frame[2]))).ToArray()]));
                return null;
            case (EventKind.Site, [string late]):
                sites.AddLate(late);
                return null;
            default: throw new InvalidDataException($"The host could not describe an event: {JsonSerializer.Serialize(content[3..])}");
        }
    }

    /// <summary>What a call has saved or loaded. libtorch's own archives can hold code, so a replay would not open them.</summary>
    private Fields? Content(Site site, object? place)
    {
        if (TraceValues.Parts(place) is not [var source, long start, var end] || site is { Name: "save" or "load", Type: "TorchSharp.torch" or "TorchSharp.torch.Tensor" })
        {
            return null;
        }
        var fields = new Fields().With("name", Path.GetFileName(source as string));
        if (source is string missing && !Path.Exists(missing))
        {
            return fields.With("missing", true);
        }
        // Reading a pipe or a device would take the program's data, or wait for ever. They have no length.
        using Stream? stream = source is not string path ? new MemoryStream(((Fields)values.Of(source)!).GetValueOrDefault("data") is int blob ? trace.Blob(blob) : [])
            : File.Exists(path) && new FileInfo(path).Length > 0 ? new FileStream(path, FileMode.Open, FileAccess.Read, FileShare.ReadWrite | FileShare.Delete)
            : null;
        stream?.Position = Math.Min(start, stream.Length);
        return stream is null ? null : fields.With("data", trace.Store(stream, Math.Min(end as long? ?? long.MaxValue, stream.Length) - stream.Position));
    }

    private void NoteState(long modeBits, Fields settings, OrderedDictionary<object, object?> generators)
    {
        modes = new Fields().With("no_grad inference", (modeBits & 1) == 0 ? true : null, (modeBits & 2) != 0 ? true : null);
        if (settings.Count > 0)
        {
            state["settings"] = settings.ToDictionary(each => each.Key, each => each.Key == "threads" ? each.Value : each.Value is not 0L);
        }
        if (generators.GetValueOrDefault(-1L) is byte[] position)
        {
            state["generators"] = new Fields().With("cpu", trace.Store(position));
        }
    }

    private void Add(string kind, Fields fields)
    {
        trace.Add(new Fields(fields.Concat(modes).Concat(state).Prepend(new("event", kind))));
        state = [];
    }
}
