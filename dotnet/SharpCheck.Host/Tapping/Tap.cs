using System.Collections;
using SharpCheck.Host.Lifetimes;
using SharpCheck.Host.Tapping.LateBinding;
using SharpCheck.Host.Weaving;
using TorchSharp;

namespace SharpCheck.Host.Tapping;

/// <summary>
/// What woven code calls. One turn is held from a call's event until its result's, because the twin's call rewinds
/// generators that all threads share. It is given up during a callback, which may wait for other threads.
/// </summary>
public static class Tap
{
    internal static readonly SemaphoreSlim Turn = new(1);
    private static readonly AsyncLocal<Frame?> Innermost = new();
    private static readonly List<CallFrame> OpenBackwards = [];
    private static IReadOnlyList<CallSite> sites = [];
    private static EventSender events = null!;
    private static bool isHeard;
    private static long lastCall;

    /// <summary>What it returns is called as the backward's last part, with whether that has returned.</summary>
    internal static Func<Action<bool>>? BeforeBackward { get; set; }

    internal static long CallsMade => Interlocked.Read(ref lastCall);

    /// <summary>Whether what this thread does now is the program's doing, and is to be reported.</summary>
    internal static bool IsFollowing => isHeard && Current is not (CallFrame or MutedFrame);

    /// <summary>The call whose code runs now. Null in the program's own.</summary>
    internal static CallFrame? OpenCall
    {
        get
        {
            var frame = Current;
            while (frame is MutedFrame)
            {
                frame = frame.Outer;
            }
            return frame as CallFrame;
        }
    }

    private static Frame? Current
    {
        get
        {
            var frame = Innermost.Value;
            while (frame is { IsOpen: false })
            {
                frame = frame.Outer;
            }
            return frame;
        }
    }

    public static object? Before(int siteId, object?[] arguments)
    {
        var site = SiteAt(siteId);
        var frame = Vision.Open(siteId, site, arguments) ?? Begin(siteId, site, arguments);
        return BeforeBackward is not null && site.Name == "backward" ? new WatchedBackward(frame, BeforeBackward()) : frame;
    }

    private static object? Begin(int siteId, CallSite site, object?[] arguments)
    {
        if (!isHeard || !ReachesTorchSharp(site, arguments))
        {
            Stacks.MoveTo(site.File, site.Line, site.Column);
            return arguments is [DisposeScope] && site.Name == "Dispose" ? Plumbing.Before(BuiltInSites.EndScope, arguments) : null;
        }
        var outer = Current;
        if (outer is CallFrame or MutedFrame)
        {
            if (outer is CallFrame open)
            {
                Vision.NoteStep(open, site, arguments);
            }
            return Innermost.Value = new MutedFrame(outer);
        }
        Turn.Wait();
        // Not before, or a crash would be put at the line of a thread that only waits.
        Stacks.MoveTo(site.File, site.Line, site.Column);
        var call = new CallFrame(outer, ++lastCall, siteId, site, arguments);
        Innermost.Value = call;
        if (call.RunsAutograd)
        {
            lock (OpenBackwards)
            {
                OpenBackwards.Add(call);
            }
        }
        Tracker.Current?.Before(call);
        // Reading an object's state can run the program's overrides. Within the call's own frame their calls are muted.
        events.Call(call, (outer as CallbackFrame)?.Call);
        return call;
    }

    /// <summary><paramref name="arguments"/> is given again where the call could assign to them.</summary>
    public static void After(object? frame, object? result, object?[]? arguments)
    {
        if (frame is WatchedBackward backward)
        {
            Within(backward.Frame, () => backward.End(hasReturned: true));
            return;
        }
        if (frame is CallFrame { IsPlumbing: true })
        {
            Plumbing.After(frame, result, arguments);
            return;
        }
        if (frame is FollowedFrame followed)
        {
            Vision.Close(followed);
            Stacks.Anchor = followed.Place;
            frame = Begin(followed.SiteId, SiteAt(followed.SiteId), followed.Arguments);
            (frame as CallFrame)?.Steps = followed.Steps;
        }
        if (frame is CallFrame call)
        {
            Vision.NoteMade(call, result);
            call.Arguments = arguments ?? call.Arguments;
            Tracker.Current?.After(call, result);
            events.Return(call, result, null);
        }
        Close((Frame?)frame);
    }

    public static void Threw(Exception error, object? frame)
    {
        if (frame is WatchedBackward backward)
        {
            backward.End(hasReturned: false);
            frame = backward.Frame;
        }
        if (frame is CallFrame { IsPlumbing: true })
        {
            Plumbing.Threw(error, frame);
            return;
        }
        if (frame is FollowedFrame followed)
        {
            Vision.Close(followed);
            return;
        }
        if (frame is CallFrame call)
        {
            Tracker.Current?.Threw(call, error);
            events.Return(call, null, error);
        }
        Close((Frame?)frame);
    }

    /// <summary>The program is about to call a library from this place.</summary>
    public static void Anchor(string file, int line, int column) => Stacks.Anchor = new(file, line, column);

    public static void EnteredAudio(string member) => LateSites.ReportUnfollowed("Audio", member, new(0, 0, "", "", SiteKind.Static, [], ""));

    public static void Constructed(object module, int siteId)
    {
        ModuleWriter.MarkConstructed(module);
        After(Before(siteId, []), module, null);
    }

    /// <summary>Whether TorchSharp, and not the program, is calling the method with this key.</summary>
    public static bool Expects(string key) => Caller(key) is not null && Callbacks.IsCallback(key);

    public static object? Enter(string key, object? receiver, object?[] arguments)
    {
        if (Caller(key) is not { } call)
        {
            return null;
        }
        call.CallbackTurn.Wait();
        call.Context ??= key == "forward" && arguments is [var context, ..] && NewerMembers.IsAutogradContext(context) ? context : null;
        Tracker.Current?.CallBack(arguments);
        Muted(() => events.Enter(call, key, receiver, arguments));
        var callback = new CallbackFrame(Current, call);
        Innermost.Value = callback;
        Turn.Release();
        return callback;
    }

    public static void Exit(object? frame, object? result) => Leave((CallbackFrame?)frame, result, null);

    public static void Unwound(Exception error, object? frame) => Leave((CallbackFrame?)frame, null, error);

    public static IEnumerable<T>? Prefetch<T>(IEnumerable<T>? sequence) =>
        sequence is null or ICollection or ICollection<T> or string || !IsFollowing
            ? sequence
            : new Prefetched<T>(sequence);

    public static object CopySpan<T>(ReadOnlySpan<T> span) => span.ToArray();

    /// <summary>False where calls are not followed.</summary>
    internal static bool IsIdleSince(long callsMade) => isHeard && CallsMade == callsMade && Turn.CurrentCount > 0;

    /// <summary>Without a listener, woven code only keeps track of where it is.</summary>
    internal static void Start(IReadOnlyList<CallSite> wovenSites, IListener? listener) =>
        (sites, events, isHeard) = (wovenSites, new EventSender(listener!), listener is not null);

    internal static CallSite SiteAt(int siteId) => siteId < 0 ? LateSites.At(siteId) : sites[siteId];

    /// <summary>The caller holds the turn.</summary>
    internal static void TellOfPlumbing(CallFrame call, object? result, Exception? error) => Muted(() => events.Plumbing(call, result, error));

    /// <summary>What a thunk does, for a call that TorchSharp makes on the program's behalf.</summary>
    internal static T Report<T>(int siteId, object?[] arguments, Func<T> call) => Within(Before(siteId, arguments), call);

    internal static T Within<T>(object? frame, Func<T> call)
    {
        T result;
        try
        {
            result = call();
        }
        catch (Exception error)
        {
            Threw(error, frame);
            throw;
        }
        After(frame, result, null);
        return result;
    }

    private static bool ReachesTorchSharp(CallSite site, object?[] arguments)
    {
        if (!site.HasReceiver())
        {
            return !Vision.UsesOwnImager(site, arguments);
        }
        if (arguments[0] is not { } receiver)
        {
            return false;
        }
        if (site.Name == "Dispose")
        {
            return receiver is torch.nn.Module or torch.optim.Optimizer || receiver.GetType().Name is "AutoGradMode" or "InferenceMode";
        }
        // A virtual call that lands in the program's own override is ordinary program code.
        return site.Kind == SiteKind.Direct || !Callbacks.Overrides(receiver.GetType()).Contains((site.Name, site.Parameters.Count))
            || Vision.NameOf(receiver) is not null || (site.Name == "forward" && Vision.Defines(receiver.GetType()));
    }

    private static CallFrame? Caller(string key)
    {
        var frame = Current;
        if (frame is not null || key != "backward")
        {
            return frame is CallFrame { IsBeingRead: false } call ? call : null;
        }
        // Autograd's device threads are native, and inherit nothing from the thread that waits for them.
        // Only the oldest backward uses them: see observers/overlapping_backwards.py.
        lock (OpenBackwards)
        {
            return OpenBackwards.FirstOrDefault();
        }
    }

    private static void Leave(CallbackFrame? callback, object? result, Exception? error)
    {
        if (callback is null)
        {
            return;
        }
        Turn.Wait();
        Stacks.MoveTo(callback.Call.Site.File, callback.Call.Site.Line, callback.Call.Site.Column);
        Muted(() => events.Exit(callback.Call, result, error));
        Pop(callback);
        callback.Call.CallbackTurn.Release();
    }

    private static void Close(Frame? frame)
    {
        if (frame is null)
        {
            return;
        }
        Pop(frame);
        if (frame is CallFrame call)
        {
            foreach (var argument in call.Arguments)
            {
                (argument as IPrefetched)?.EndCall();
            }
            if (call.RunsAutograd)
            {
                lock (OpenBackwards)
                {
                    OpenBackwards.Remove(call);
                }
            }
            Turn.Release();
            Fields.ReportMissing(call.Site);
        }
    }

    /// <summary>Reading an object's state can run the program's overrides, whose calls are not the program's doing.</summary>
    private static void Muted(Action report)
    {
        var frame = new MutedFrame(Innermost.Value);
        Innermost.Value = frame;
        report();
        Pop(frame);
    }

    private static void Pop(Frame frame)
    {
        frame.IsOpen = false;
        Innermost.Value = frame.Outer;
    }

    private sealed record WatchedBackward(object? Frame, Action<bool> Ending)
    {
        public object? End(bool hasReturned)
        {
            Ending(hasReturned);
            return null;
        }
    }
}
