using System.Collections;
using SharpCheck.Host.Lifetimes;
using SharpCheck.Host.Tapping.LateBinding;
using TorchSharp;

namespace SharpCheck.Host.Tapping;

/// <summary>
/// Writes each event as one list, whose fields <c>capture/decoding.py</c> takes by position. Its callers hold the turn.
/// </summary>
internal sealed class EventSender(IListener listener)
{
    private readonly ValueWriter values = new();
    private int lateSitesSent;

    public void Call(CallFrame call, CallFrame? parent) => Send(EventKind.Call, call, parent, static (values, call, parent) =>
    {
        call.Contents = Contents.Before(call.Site, call.Arguments);
        call.Excerpt = Excerpts.Of(call);
        values.Words.Integer(call.SiteId);
        values.Write(call.Site.Line == 0 && Stacks.Anchor is var at ? (at.File, at.Line, at.Column) : null);
        values.Write(parent?.Id);
        values.WriteList(call.ShownArguments);
        values.Write(ObjectIds.TakeFreed());
    });

    public void Return(CallFrame call, object? result, Exception? error) => Send(EventKind.Return, call, (result, error), static (values, call, outcome) =>
    {
        var (result, error) = outcome;
        OptimizerWriter.RememberParameters(call, result);
        if (result is not null && call.Site.Name is ".ctor" or "DataLoader")
        {
            Loaders.WatchIfLoader(result);
        }
        else if (call.Site.Name == "state_dict" && result is Dictionary<string, torch.Tensor> state)
        {
            StateDicts.Remember(state);
        }
        values.Write(call.Contents?.After());
        values.WriteList(call.ShownArguments);
        // TorchSharp's own iterators over a module or a scheduler are safe to read. Others may run the program's code.
        var isListing = result is IEnumerable and not (ICollection or string or torch.nn.Module)
            && call.Receiver is torch.nn.Module or torch.optim.lr_scheduler.LRScheduler
            // Each pass over a script's submodules makes new objects, which would all free the same handles.
            && !(call.Receiver is torch.jit.ScriptModule && call.Site.Name is "children" or "named_children" or "modules" or "named_modules");
        try
        {
            result = isListing ? new Listing(result!, Items((IEnumerable)result!)) : result;
        }
        catch (Exception thrown)
        {
            // The program will meet the same when it reads the result.
            (result, error) = Stacks.CameThroughProgram(thrown) ? (result, error) : (null, thrown);
        }
        values.Write(call.Excerpt is { } excerpt && ReferenceEquals(excerpt.Whole, result) ? excerpt : result);
        WriteError(values, error);
        values.Words.Flag(Array.Exists(call.Arguments, static each => each is IPrefetched { Changed: true }));
        values.Write(call.ReachesAllLeaves);
        if (error is null)
        {
            HiddenState.Write(values, call, result);
        }
        else
        {
            values.Write(null);
        }
    });

    public void Plumbing(CallFrame call, object? result, Exception? error) => Send(EventKind.Plumbing, call, (result, error), static (values, call, outcome) =>
    {
        values.Words.Integer(call.SiteId);
        values.Write(call.Site.Line == 0 ? (call.Place!.File, call.Place.Line, call.Place.Column) : null);
        values.WriteList(call.Arguments);
        values.Write(outcome.result);
        WriteError(values, outcome.error);
    });

    public void Enter(CallFrame call, string key, object? receiver, object?[] arguments) => Send(EventKind.Enter, call, (key, receiver, arguments), static (values, call, entry) =>
    {
        values.Words.Text(entry.key);
        values.Write(entry.receiver is null ? null : ObjectIds.Of(entry.receiver));
        // A hook is told which module it is on. The call has shown that module's parts.
        values.WriteList(entry.key != "forward" && call.Site.Name is "call" or "forward" && entry.arguments is [torch.nn.Module hooked, .. var rest] ? [new Excerpt(hooked), .. rest] : entry.arguments);
        // An optimizer changes its parameters between one call of its closure and the next.
        values.Write(call.Receiver is torch.optim.Optimizer optimizer && OptimizerWriter.IsKnown(optimizer) ? optimizer : null);
    });

    public void Exit(CallFrame call, object? result, Exception? error) => Send(EventKind.Exit, call, (result, error), static (values, _, outcome) =>
    {
        values.Write(outcome.result);
        WriteError(values, outcome.error);
    });

    /// <summary>An iterator's second pass takes another way than its first, and it is the one that the program gets.</summary>
    private static IList Items(IEnumerable sequence)
    {
        Listed(sequence);
        return Listed(sequence);
    }

    /// <summary>The registry that <c>named_children</c> returns throws if it is read as a plain IEnumerable.</summary>
    private static IList Listed(IEnumerable sequence) =>
        sequence is IEnumerable<(string, torch.nn.Module)> named ? named.Select(pair => pair).ToList() : sequence.Cast<object>().ToList();

    private static void WriteError(ValueWriter values, Exception? error) =>
        values.Write(error is null ? null : (ObjectIds.Of(error), error.GetType().Name, error.Message));

    private void Send<TDetails>(EventKind kind, CallFrame call, TDetails details, Action<ValueWriter, CallFrame, TDetails> writeFields)
    {
        while (kind is EventKind.Call or EventKind.Plumbing && lateSitesSent <= ~call.SiteId)
        {
            Send(EventKind.Site, call, LateSites.JsonOf(lateSitesSent++), static (values, _, site) => values.Words.Text(site));
        }
        Tracker.IsChecking = true;
        try
        {
            Begin(kind, call);
            call.IsBeingRead = true;
            writeFields(values, call, details);
            call.IsBeingRead = false;
        }
        catch (Exception error)
        {
            // The program must never see a fault of ours.
            values.Release();
            Begin(kind = EventKind.Fault, call);
            values.Words.Text($"could not read the state of {call.Site.Name} at line {call.Site.Line}: {error}");
        }
        values.Words.End();
        var wantsStack = listener.Hear(kind, call, values.Words.Written);
        values.Release();
        Tracker.IsChecking = false;
        if (wantsStack)
        {
            Send(EventKind.Stack, call, Stacks.Capture(), static (values, _, frames) => values.Write(frames));
        }
    }

    private void Begin(EventKind kind, CallFrame call)
    {
        values.Words.Put(Word.List);
        values.Words.Integer((long)kind);
        values.Words.Integer(call.Id);
        values.Words.Integer(Environment.CurrentManagedThreadId);
    }
}
