using System.Runtime.CompilerServices;
using static TorchSharp.torch;

namespace SharpCheck.Host.Tapping;

/// <summary>Reports each read of a state dict's entry. An entry is the parameter itself, so nothing else could tell the two apart.</summary>
public static class StateDicts
{
    private static readonly ConditionalWeakTable<object, object?> Given = [];

    /// <param name="dictionary">Null where the tensor comes from a pair, which does not know its dictionary.</param>
    public static void ReportRead(Tensor? tensor, object? dictionary, int siteId)
    {
        if (tensor is TorchSharp.Modules.Parameter && Given.TryGetValue(tensor, out _) && Tap.IsFollowing)
        {
            Plumbing.After(Plumbing.Before(siteId, [tensor, dictionary is not null && Given.TryGetValue(dictionary, out _)]), null, null);
        }
    }

    internal static void Remember(Dictionary<string, Tensor> state)
    {
        foreach (var each in state.Values.OfType<object>().Append(state))
        {
            Given.TryAdd(each, null);
        }
    }
}
