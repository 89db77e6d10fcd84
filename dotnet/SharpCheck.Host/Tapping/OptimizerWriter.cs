using TorchSharp.Modules;
using static TorchSharp.torch.optim;

namespace SharpCheck.Host.Tapping;

/// <summary>Writes an optimizer's groups, and the parameters that it holds with their state.</summary>
internal static class OptimizerWriter
{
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
            ("held", Held(values, optimizer).ToList()));
    }

    public static Dictionary<string, object?> Options(OptimizerOptions options)
    {
        var fields = Fields.Public(options);
        fields["LearningRate"] = options.LearningRate;
        return fields;
    }

    private static IEnumerable<(Parameter, Dictionary<string, object?>)> Held(ValueWriter values, Optimizer optimizer)
    {
        if (optimizer is not OptimizerHelper)
        {
            var isDisposed = ((System.Runtime.InteropServices.SafeHandle)Fields.Read(optimizer, "handle")!).IsInvalid;
            return isDisposed ? [] : optimizer.parameters().Select(parameter => (values.Borrow(parameter), new Dictionary<string, object?>()));
        }
        // A group's own list may be a lazy query, and reading it would run the program's code again.
        var states = (IEnumerable<(IntPtr, OptimizerState State)>)Fields.Read(optimizer, "_state")!;
        return states.Select(entry => ((Parameter)Fields.Read(entry.State, "_parameter")!, Fields.Public(entry.State)));
    }
}
