using System.Collections;
using System.Reflection;
using System.Runtime.CompilerServices;
using TorchSharp.Modules;
using static TorchSharp.torch.optim;

namespace SharpCheck.Host.Tapping;

/// <summary>Writes an optimizer's groups, and the parameters that it holds with their state.</summary>
internal static class OptimizerWriter
{
    private static readonly ConditionalWeakTable<Optimizer, List<Parameter>> Given = [];

    /// <summary>Before 0.101.3, a parameter's state knows it only by its handle.</summary>
    private static readonly FieldInfo? ParameterOfState = Fields.Optional(typeof(OptimizerState), "_parameter");
    private static readonly Dictionary<nint, WeakReference<Parameter>> ByHandle = [];
    private static readonly ConditionalWeakTable<OptimizerState, WeakReference<Parameter>?> ByState = [];

    /// <summary>For the optimizers that cannot be asked for them. A native one prints a warning whenever it is.</summary>
    public static void RememberParameters(CallFrame call, object? result)
    {
        if (result is Optimizer native and not OptimizerHelper)
        {
            Given.TryAdd(native, [.. ParametersIn(call.Arguments.FirstOrDefault())]);
        }
        else if (ParameterOfState is null && (result is Optimizer or ParamGroup || call.Receiver is ParamGroup))
        {
            foreach (var parameter in call.Arguments.SelectMany(ParametersIn).Where(each => !each.IsInvalid))
            {
                ByHandle[parameter.Handle] = new(parameter);
            }
        }
    }

    /// <summary>Whether it is one of TorchSharp's algorithms, or derives from one. Otherwise it is the program's own.</summary>
    public static bool IsKnown(Optimizer optimizer)
    {
        var type = optimizer.GetType();
        while (type.Assembly != typeof(Optimizer).Assembly)
        {
            type = type.BaseType!;
        }
        return !type.IsAbstract;
    }

    /// <summary>It leaves out the parameters that the optimizer holds now, and its groups unless those are wanted.</summary>
    public static Excerpt? ExcerptOf(OptimizerHelper optimizer, bool withGroups) =>
        StatesOf(optimizer) is { } states ? new(optimizer, "", withGroups ? 0 : optimizer.ParamGroups.Count(), states.Count, RewritesOf(states)) : null;

    public static void Write(ValueWriter values, Optimizer optimizer, Excerpt? excerpt)
    {
        // A parameter that is added again gets a new state in its old place.
        excerpt = excerpt?.Rewrites is { } before && StatesOf(optimizer) is { } states && RewritesOf(states) == before ? excerpt : null;
        var words = values.Words;
        words.Begin(Record.Optimizer);
        words.Integer(ObjectIds.Of(optimizer));
        words.Text(optimizer.GetType().Name);
        words.Put(Word.List);
        foreach (var group in optimizer.ParamGroups.Skip(excerpt?.FirstGroup ?? 0).Cast<ParamGroup>())
        {
            words.Begin(Record.Group);
            words.Integer(ObjectIds.Of(group));
            words.Integer(ObjectIds.Of(group.Options));
            words.Put(Word.Names);
            WritePublicFields(values, group.Options);
            // The native optimizer never reads its group.
            values.WriteEntry("LearningRate", optimizer is LBFGS native ? native.LearningRate : group.Options.LearningRate);
            words.End();
            words.End();
        }
        words.End();
        words.Put(Word.List);
        foreach (var (parameter, state) in Held(optimizer, excerpt?.FirstHeld ?? 0))
        {
            words.Put(Word.Tuple);
            if (parameter is null)
            {
                values.Write(Record.Disposed, []);
            }
            else
            {
                values.Write(parameter);
            }
            words.Put(Word.Names);
            WritePublicFields(values, state);
            words.End();
            words.End();
        }
        words.End();
        values.Write(excerpt?.FirstGroup);
        words.End();
    }

    public static Dictionary<string, object?> Options(OptimizerOptions options)
    {
        var fields = Fields.Public(options.GetType()).ToDictionary(each => each.Name, each => each.GetValue(options));
        fields["LearningRate"] = options.LearningRate;
        return fields;
    }

    private static IList? StatesOf(Optimizer optimizer) => Fields.Read(optimizer, "_state") is { } states ? Fields.Optional(states.GetType(), "_list")?.GetValue(states) as IList : null;

    private static int? RewritesOf(IList states) => Excerpts.VersionOf(states) - states.Count;

    private static void WritePublicFields(ValueWriter values, object? owner)
    {
        foreach (var each in owner is null ? [] : Fields.Public(owner.GetType()))
        {
            values.WriteEntry(each.Name, each.GetValue(owner));
        }
    }

    private static IEnumerable<(Parameter?, OptimizerState?)> Held(Optimizer optimizer, int first)
    {
        if (optimizer is not OptimizerHelper)
        {
            return Given.GetValue(optimizer, _ => []).Select(parameter => ((Parameter?)parameter, (OptimizerState?)null));
        }
        // A group's own list may be a lazy query, and reading it would run the program's code again.
        var states = Fields.Read(optimizer, "_state") as IEnumerable<(nint Handle, OptimizerState State)>;
        return states?.Skip(first).Select(entry => (ParameterOf(entry.Handle, entry.State), (OptimizerState?)entry.State))
            ?? optimizer.parameters().Select(parameter => ((Parameter?)parameter, (OptimizerState?)null));
    }

    /// <summary>Null for one that has been collected. It is remembered, since PyBridge's <c>load_py</c> clears the field.</summary>
    private static Parameter? ParameterOf(nint handle, OptimizerState state)
    {
        var held = (Parameter?)ParameterOfState?.GetValue(state);
        if (!ByState.TryGetValue(state, out var first))
        {
            ByState.Add(state, first = held is null ? ByHandle.GetValueOrDefault(handle) : new(held));
        }
        return held ?? (first is not null && first.TryGetTarget(out var parameter) ? parameter : null);
    }

    private static IEnumerable<Parameter> ParametersIn(object? argument) =>
        ((argument as IPrefetched)?.Items ?? argument as IEnumerable ?? Array.Empty<object>())
            .Cast<object>().Select(item => item is ITuple named ? named[1] : item).OfType<Parameter>();
}
