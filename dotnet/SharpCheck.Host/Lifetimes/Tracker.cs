using System.Collections;
using System.Runtime.CompilerServices;
using SharpCheck.Host.Running;
using SharpCheck.Host.Separate;
using SharpCheck.Host.Tapping;
using TorchSharp;

namespace SharpCheck.Host.Lifetimes;

/// <summary>Ties what happens to tensors, on any thread, to the program's calls, and keeps the ledger of it.</summary>
internal sealed class Tracker(LifetimeSettings settings, string path, Ledger ledger)
{
    private const int MostInputs = 4096;

    [ThreadStatic]
    private static OnThread? onThread;

    private readonly Lock guard = new();
    private readonly Surveyor surveyor = new(ledger, settings.WantsSmallPiles);
    private readonly LedgerFile file = new(path, ledger);
    private readonly List<torch.Tensor> unfinalized = [];
    private long unheardCalls;
    private int backwards;
    private bool hasNewGrads;

    /// <summary>Null where lifetimes are not followed.</summary>
    public static Tracker? Current { get; private set; }

    /// <summary>While an event is written and checked, what happens to tensors is not the program's doing.</summary>
    public static bool IsChecking { set => GpuLimit.Count(isOn: !(Here.IsChecking = value)); }

    private static OnThread Here => onThread ??= new();

    public static void Start(LifetimeSettings settings)
    {
        if (settings.GpuMemory is { } bytes)
        {
            GpuLimit.Set(settings.GpuLibrary, bytes);
        }
        if (settings.File is null)
        {
            return;
        }
        Libtorch libtorch = new(TorchSharpLoader.Native);
        if (TorchSharpLoader.IsWoven && TensorLayout.Find(libtorch) is { KnowsBytes: true } layout)
        {
            Current = new(settings, settings.File, new(libtorch, layout));
        }
        else
        {
            File.WriteAllText(settings.File, "null");
        }
    }

    public static Act ScopeOpened()
    {
        var act = Act.Now(Here.Unheard) with { IsScope = true };
        // The program's own code runs within it.
        Here.Unheard = act.Name == Act.WrappedScope ? null : Here.Unheard;
        return act;
    }

    public static void BeginUnheard(Act act) => Here.Unheard = act;

    /// <summary>TorchSharp hands these to the program, as a result or as a callback's arguments.</summary>
    private static void Give(object? value, int depth = 3)
    {
        switch (value)
        {
            case torch.Tensor tensor: Give(Scopes.LifeOf(tensor)); break;
            case Life { IsInternal: true, Holders: > 0 } life:
                life.IsInternal = false;
                Interlocked.Decrement(ref life.Source.Internal);
                break;
            case ITuple tuple:
                for (var at = 0; at < tuple.Length; at++)
                {
                    Give(tuple[at], depth);
                }
                break;
            case IDictionary map when depth > 0 && !Callbacks.IsWoven(map.GetType().Assembly): Give(map.Values, depth); break;
            case ICollection items and IEnumerable<object> when depth > 0 && IsFrameworks(items):
                foreach (var item in items)
                {
                    Give(item, depth - 1);
                }
                break;
        }
    }

    public Life? Made(torch.Tensor tensor, nint handle)
    {
        var here = Here;
        if (here.IsChecking)
        {
            return null;
        }
        var (act, call) = (Act.Now(here.Unheard), Tap.OpenCall);
        lock (guard)
        {
            var source = here.LastSource = ledger.SourceOf(act);
            var life = ledger.Add(tensor, handle, source, call?.Id ?? (here.Unheard is null ? --unheardCalls : here.UnheardCall ??= --unheardCalls), here.Inputs);
            here.Inputs.Clear();
            source.BornIn = Scopes.OwnerOf(tensor) is { } scope ? Scopes.OpeningOf(scope) : null;
            source.IsInCallback |= call?.Outer is not null;
            source.Thread = source.Thread == here.Id ? here.Id : 0;
            if (call is not null || here.Unheard is not null)
            {
                life.IsInternal = true;
                Interlocked.Increment(ref source.Internal);
                if (call is not null)
                {
                    (call.Made ??= []).Add(life);
                }
            }
            return life;
        }
    }

    public void Used(Life life)
    {
        life.Used = ledger.Course.Now;
        var here = Here;
        if (here.IsChecking)
        {
            return;
        }
        if (life.Handle is not 0 and var handle)
        {
            life.Source.Visit(life);
            if (life.IsLeaf && here.ClearsGrads)
            {
                here.UsedLeaves.Add(life);
            }
            if (here.Inputs.Count < MostInputs && (here.Inputs is not [.., var last] || last.Life != life))
            {
                here.Inputs.Add(new(life, ledger.HoldersOf(handle)));
            }
        }
        else if (life.Disposal is not null)
        {
            var (act, stack) = (Act.Now(here.Unheard), Stacks.Capture());
            // The framework has made the call, as it does for `$"{tensor}"`.
            act = act.Name == "" && stack.Find(each => each.Line > 0) is (_, { } line, { } path) ? new(new(path, line, 1), "TorchSharp.torch.Tensor", "Handle") : act;
            lock (guard)
            {
                if (file.AddMisuse(life, act, stack))
                {
                    Save();
                }
            }
        }
    }

    public void Disposed(Life life, torch.Tensor? tensor)
    {
        // A scope takes out its tensors before it disposes them.
        var scope = tensor is not null && Scopes.OwnerOf(tensor) is { } owner && !owner.Contains(tensor) ? Scopes.OpeningOf(owner) : null;
        lock (guard)
        {
            if (life.Handle == 0)
            {
                return;
            }
            var source = life.Source;
            if (scope is not null && !ReferenceEquals(scope, source.LastScope))
            {
                source.LastScope = scope;
                source.Scopes++;
            }
            if (scope is null)
            {
                source.Visit(life);
            }
            if (scope is not null && !ReferenceEquals(scope, Here.SurveyedScope))
            {
                SurveyBefore(scope);
            }
            life.Disposal = scope ?? Act.Now(Here.Unheard);
            life.Tensor.Free();
            ledger.End(life, null);
        }
    }

    /// <summary>Where the GPUs' memory is limited, whether it runs out must not depend on the collector either.</summary>
    public bool MayFinalize(Life life, torch.Tensor tensor)
    {
        lock (guard)
        {
            ledger.LoseHandle(life);
            if (GpuLimit.IsSet && life.AbandonedAfter >= surveyor.Collections && life.MayHoldGpuMemory)
            {
                unfinalized.Add(tensor);
                return false;
            }
            return true;
        }
    }

    public void Collected()
    {
        lock (guard)
        {
            surveyor.NoteCollection();
            unfinalized.ForEach(static each => each.Dispose());
            unfinalized.Clear();
        }
    }

    public void EndUnheard()
    {
        var here = Here;
        (here.Unheard, here.UnheardCall) = (null, null);
        NoteGrowth(here.LastSource);
        if (here.LastSource is { } source && source.Live >= source.NextProbe && Tap.IsFollowing)
        {
            Tap.Turn.Wait();
            ProbeIfDue(here);
            Tap.Turn.Release();
        }
    }

    public void Before(CallFrame call)
    {
        var here = Here;
        here.Inputs.Clear();
        here.UsedLeaves.Clear();
        here.ClearsGrads = call.Site.Name is "zero_grad" or "set_grad";
        ProbeIfDue(here);
        // The checker ends the process at one of these, with no notice.
        if (call.Site.Name is "backward" or "step" && (backwards += call.RunsAutograd ? 1 : 0) + 1 >= settings.Steps)
        {
            Finish(isComplete: false);
        }
    }

    public void After(CallFrame call, object? result)
    {
        var here = Here;
        if (call.Made is { } made)
        {
            // The tensors of a new module or optimizer are the program's to dispose.
            var isOwner = result is IDisposable or torch.distributions.Distribution && result is not torch.Tensor && !Elements.IsAccessor(result);
            made[0].Source.MakesOwners = isOwner && result != call.Receiver;
            Give(isOwner ? made : result);
            call.Made = null;
        }
        if (result is torch.Tensor tensor && Scopes.LifeOf(tensor) is { } life && life.Call != call.Id)
        {
            Give(life);
            lock (guard)
            {
                if (life.Handle != 0 && call.Site.Name.EndsWith('_'))
                {
                    ledger.Refresh(life, here.Inputs);
                }
            }
        }
        else if (call.Site.Name is "backward" or "grad" or "zero_grad" or "set_grad" or "step")
        {
            FollowGrads(call, here.Inputs);
        }
        here.Inputs.Clear();
        NoteGrowth(here.LastSource);
    }

    public void CallBack(object?[] arguments)
    {
        Here.Inputs.Clear();
        Give(arguments);
    }

    public void Threw(CallFrame call, Exception error)
    {
        call.Made = null;
        if (error.Message.Contains("CUDA out of memory", StringComparison.Ordinal) && !file.HasExhaustion)
        {
            lock (guard)
            {
                surveyor.Probe();
                file.AddExhaustion(Act.Of(call), error.Message, Stacks.Capture());
                Save();
            }
        }
    }

    /// <param name="isComplete">The program has had its chance to use all that it has kept.</param>
    public void Finish(bool isComplete)
    {
        lock (guard)
        {
            file.IsComplete = isComplete;
            surveyor.Survey();
            Save();
        }
    }

    private static bool IsFrameworks(object items) => items is Array || items.GetType().Assembly == typeof(object).Assembly;

    private void FollowGrads(CallFrame call, List<Input> inputs)
    {
        lock (guard)
        {
            if (call.Site.Name == "step")
            {
                ledger.Course.Steps += hasNewGrads ? 1 : 0;
                hasNewGrads = false;
                return;
            }
            // A program that updates by hand calls no `step`.
            ledger.Course.Steps += hasNewGrads && !call.RunsAutograd ? 1 : 0;
            hasNewGrads = call.RunsAutograd;
            var source = ledger.SourceOf(Act.Of(call));
            if (call.RunsAutograd)
            {
                var retains = call.Site.Parameters.Index().Any(each => each.Item.Name is "retain_graph" or "create_graph" && call.Arguments[each.Index + (call.Site.HasReceiver() ? 1 : 0)] is true);
                ledger.RunBackward(source, inputs, retains);
                return;
            }
            // A native optimizer clears its parameters without asking for their handles.
            ledger.RefreshGrads(source, Here.UsedLeaves is { Count: > 0 } used ? used : null);
        }
    }

    /// <summary>A pile is at its largest when its scope ends.</summary>
    private void SurveyBefore(Act scope)
    {
        Here.SurveyedScope = scope;
        if (surveyor.IsSurveyDue)
        {
            surveyor.Survey();
        }
    }

    private void NoteGrowth(Source? source)
    {
        // A stack is slow to take, and serves only to say in which loop a pile grows.
        if (source is { Live: >= Source.FewestInPile } && (source.HasGarbage || source.IsHoarded))
        {
            (source.Stack, source.WantsStack) = (source.WantsStack ? Stacks.Capture() : source.Stack, false);
            surveyor.IsSurveyDue |= source.Live >= source.NextSurvey;
        }
    }

    /// <summary>
    /// Not at the end of the call that has made the tensor, where a variable still holds the one before. The caller holds the turn,
    /// so the collection cannot free what another thread has handed to libtorch.
    /// </summary>
    private void ProbeIfDue(OnThread here)
    {
        if (here.LastSource is { } source && source.Live >= source.NextProbe)
        {
            lock (guard)
            {
                if (surveyor.IsProbeDue(source))
                {
                    surveyor.Probe();
                    Save();
                }
            }
        }
        here.LastSource = null;
    }

    private void Save()
    {
        ledger.Settle();
        file.Write();
    }

    private sealed class OnThread
    {
        public readonly int Id = Environment.CurrentManagedThreadId;

        /// <summary>The tensors that have been used since the last one was made, or the call began.</summary>
        public readonly List<Input> Inputs = [];

        /// <summary>Those whose handles a call that clears grads has asked for.</summary>
        public readonly HashSet<Life> UsedLeaves = [];

        public bool IsChecking, ClearsGrads;
        public Act? Unheard, SurveyedScope;
        public long? UnheardCall;
        public Source? LastSource;
    }
}
