using System.Collections;
using TorchSharp;

namespace SharpCheck.Host.Tapping;

/// <summary>Writes each event as one JSON document for the listener. The format is read by <c>bridge/decoding.py</c>.</summary>
internal sealed class EventSender(Func<string, bool> listener)
{
    public void Call(CallFrame call, CallFrame? parent) => Send("call", call, values =>
    {
        values.Json.WriteNumber("site", call.SiteId);
        call.Contents = Contents.Before(call.Site, call.Arguments);
        values.Write("anchor", call.Site.Line == 0 && Stacks.Anchor is var at ? (at.File, at.Line, at.Column) : null);
        values.Write("parent", parent?.Id);
        values.Write("arguments", call.Arguments);
    });

    public void Return(CallFrame call, object? result, Exception? error) => Send("return", call, values =>
    {
        if (result is torch.optim.Optimizer made and not TorchSharp.Modules.OptimizerHelper)
        {
            OptimizerWriter.RememberParameters(made, call.Arguments.FirstOrDefault());
        }
        else if (result is not null && call.Site.Name is ".ctor" or "DataLoader")
        {
            Loaders.WatchIfLoader(result);
        }
        values.Write("content", call.Contents?.After());
        // TorchSharp's own iterators over a module or a scheduler are safe to read. Others may run the program's code.
        var isListing = result is IEnumerable and not (ICollection or string or torch.nn.Module)
            && call.Receiver is torch.nn.Module or torch.optim.lr_scheduler.LRScheduler;
        values.Write("result", isListing ? new Listing(result!, Items((IEnumerable)result!)) : result);
        WriteError(values, error);
        values.Write("arguments", call.Arguments);
        values.Json.WriteBoolean("reread", call.Arguments.OfType<IPrefetched>().Any(sequence => sequence.Changed));
        // Nothing tells which parameters the program's own optimizer holds, and its base class can change their grads.
        var isOwnOptimizer = call.Receiver is torch.optim.Optimizer optimizer && !OptimizerWriter.IsKnown(optimizer);
        values.Json.WriteBoolean("leaves", call.RunsAutograd || isOwnOptimizer);
    });

    public void Enter(CallFrame call, string key, object? receiver, object?[] arguments) => Send("enter", call, values =>
    {
        values.Json.WriteString("callback", key);
        values.Write("receiver", receiver is null ? null : ObjectIds.Of(receiver));
        values.Write("arguments", arguments);
        // An optimizer changes its parameters between one call of its closure and the next.
        values.Write("optimizer", call.Receiver is torch.optim.Optimizer optimizer && OptimizerWriter.IsKnown(optimizer) ? optimizer : null);
    });

    public void Exit(CallFrame call, object? result, Exception? error) => Send("exit", call, values =>
    {
        values.Write("result", result);
        WriteError(values, error);
    });

    /// <summary>The registry that <c>named_children</c> returns throws if it is read as a plain IEnumerable.</summary>
    private static IList Items(IEnumerable sequence) =>
        sequence is IEnumerable<(string, torch.nn.Module)> named ? named.Select(pair => pair).ToList() : sequence.Cast<object>().ToList();

    private static void WriteError(ValueWriter values, Exception? error) =>
        values.Write("error", error is null ? null : (ObjectIds.Of(error), error.GetType().Name, error.Message));

    private void Send(string kind, CallFrame call, Action<ValueWriter> writeFields)
    {
        // It keeps handles and arrays alive while the listener reads them.
        using var values = new ValueWriter();
        string text;
        try
        {
            values.Json.WriteStartObject();
            values.Json.WriteString("event", kind);
            values.Json.WriteNumber("call", call.Id);
            values.Json.WriteNumber("thread", Environment.CurrentManagedThreadId);
            values.Write("freed", ObjectIds.TakeFreed());
            writeFields(values);
            values.Json.WriteEndObject();
            text = values.Text();
        }
        catch (Exception error)
        {
            // The program must never see a fault of ours.
            var message = $"could not read the state of {call.Site.Name} at line {call.Site.Line}: {error}";
            text = System.Text.Json.JsonSerializer.Serialize(new { @event = "fault", message });
        }
        if (listener(text))
        {
            Send("stack", call, stack => stack.Write("frames", Stacks.Capture()));
        }
    }
}
