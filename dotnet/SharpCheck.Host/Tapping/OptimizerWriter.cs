using System.Collections;
using System.Runtime.CompilerServices;
using TorchSharp.Modules;
using static TorchSharp.torch.optim;

namespace SharpCheck.Host.Tapping;

/// <summary>Writes an optimizer's groups, and the parameters that it holds with their state.</summary>
internal static class OptimizerWriter
{
    private static readonly ConditionalWeakTable<Optimizer, List<Parameter>> Given = [];

    /// <summary>A native optimizer prints a warning whenever it is asked for its parameters.</summary>
    public static void RememberParameters(Optimizer optimizer, object? argument)
    {
        var items = (argument as IPrefetched)?.Items ?? argument as IEnumerable ?? Array.Empty<object>();
        Given.TryAdd(optimizer, [.. items.Cast<object>().Select(item => item is ITuple named ? named[1] : item).OfType<Parameter>()]);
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

    public static void Write(ValueWriter values, Optimizer optimizer)
    {
        var words = values.Words;
        words.Begin(Record.Optimizer);
        words.Integer(ObjectIds.Of(optimizer));
        words.Text(optimizer.GetType().Name);
        words.Put(Word.List);
        foreach (var group in optimizer.ParamGroups.Cast<ParamGroup>())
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
        foreach (var (parameter, state) in Held(optimizer))
        {
            words.Put(Word.Tuple);
            values.Write(parameter);
            words.Put(Word.Names);
            WritePublicFields(values, state);
            words.End();
            words.End();
        }
        words.End();
        words.End();
    }

    public static Dictionary<string, object?> Options(OptimizerOptions options)
    {
        var fields = Fields.Public(options.GetType()).ToDictionary(each => each.Name, each => each.GetValue(options));
        fields["LearningRate"] = options.LearningRate;
        return fields;
    }

    private static void WritePublicFields(ValueWriter values, object? owner)
    {
        foreach (var each in owner is null ? [] : Fields.Public(owner.GetType()))
        {
            values.WriteEntry(each.Name, each.GetValue(owner));
        }
    }

    private static IEnumerable<(Parameter, OptimizerState?)> Held(Optimizer optimizer)
    {
        if (optimizer is not OptimizerHelper)
        {
            return Given.GetValue(optimizer, _ => []).Select(parameter => (parameter, (OptimizerState?)null));
        }
        // A group's own list may be a lazy query, and reading it would run the program's code again.
        var states = (IEnumerable<(IntPtr, OptimizerState State)>)Fields.Read(optimizer, "_state")!;
        return states.Select(entry => ((Parameter)Fields.Read(entry.State, "_parameter")!, (OptimizerState?)entry.State));
    }
}
