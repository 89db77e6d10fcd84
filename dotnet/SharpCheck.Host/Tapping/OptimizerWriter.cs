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
        var groups = optimizer.ParamGroups.Cast<ParamGroup>().Select(group =>
        {
            var options = Options(group.Options);
            if (optimizer is LBFGS native)
            {
                // The native optimizer never reads its group.
                options["LearningRate"] = native.LearningRate;
            }
            return (ObjectIds.Of(group), ObjectIds.Of(group.Options), options);
        });
        values.Tagged(
            "optimizer",
            ("id", ObjectIds.Of(optimizer)),
            ("type", optimizer.GetType().Name),
            ("groups", groups.ToList()),
            ("held", Held(optimizer).ToList()));
    }

    public static Dictionary<string, object?> Options(OptimizerOptions options)
    {
        var fields = Fields.Public(options);
        fields["LearningRate"] = options.LearningRate;
        return fields;
    }

    private static IEnumerable<(Parameter, Dictionary<string, object?>)> Held(Optimizer optimizer)
    {
        if (optimizer is not OptimizerHelper)
        {
            return Given.GetValue(optimizer, _ => []).Select(parameter => (parameter, new Dictionary<string, object?>()));
        }
        // A group's own list may be a lazy query, and reading it would run the program's code again.
        var states = (IEnumerable<(IntPtr, OptimizerState State)>)Fields.Read(optimizer, "_state")!;
        return states.Select(entry => ((Parameter)Fields.Read(entry.State, "_parameter")!, Fields.Public(entry.State)));
    }
}
