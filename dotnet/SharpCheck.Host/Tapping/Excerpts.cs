using System.Collections;
using System.Runtime.CompilerServices;
using TorchSharp.Modules;
using Module = TorchSharp.torch.nn.Module;

namespace SharpCheck.Host.Tapping;

/// <summary>
/// Decides when a call shows only the part of a module that it names, so that <c>layers[i]</c> costs one layer. The checker
/// must already know of the other parts.
/// </summary>
internal static class Excerpts
{
    private static readonly ConditionalWeakTable<Module, Shown> Known = [];

    /// <summary>Of its receiver, before the call. Null if the call may be about any part.</summary>
    public static Excerpt? Of(CallFrame call) => call.Receiver switch
    {
        Module module => PathOf(call, module) is { } path ? new(module, path) : null,
        OptimizerHelper optimizer when call.Site.Name is "add_param_group" or "get_ParamGroups" => OptimizerWriter.ExcerptOf(optimizer, call.Site.Name == "get_ParamGroups"),
        _ => null,
    };

    /// <summary>Whether it has the parts that the checker last heard of, and at most one more, with this name.</summary>
    public static bool AreOthersKnown(Module module, IList? list, int registered, string name, bool isRegistered)
    {
        if (!Known.TryGetValue(module, out var shown) || VersionOf(list) is not { } version)
        {
            return false;
        }
        var added = (version - shown.Version, (list?.Count ?? 0) - shown.Count, registered - shown.Registered);
        if (added is (0, 0, 0) || (added is (1, 1, 0) && NameAt(list!, shown.Count) == name) || (added is (0, 0, 1) && isRegistered))
        {
            (shown.Version, shown.Count, shown.Registered) = (version, list?.Count ?? 0, registered);
            return true;
        }
        return false;
    }

    public static void NoteWhole(Module module, IList? list, int registered)
    {
        var (shown, version) = (Known.GetOrCreateValue(module), VersionOf(list) ?? 0);
        if (shown.Version != version)
        {
            shown.Places.Clear();
            shown.Placed = 0;
        }
        (shown.Version, shown.Count, shown.Registered) = (version, list?.Count ?? 0, registered);
    }

    /// <summary>Of the first item with this name, in a list that <see cref="AreOthersKnown"/> has just found unchanged.</summary>
    public static int? PlaceOf(Module module, IList list, string name)
    {
        var shown = Known.GetOrCreateValue(module);
        for (; shown.Placed < list.Count; shown.Placed++)
        {
            shown.Places.TryAdd(NameAt(list, shown.Placed), shown.Placed);
        }
        return shown.Places.TryGetValue(name, out var place) ? place : null;
    }

    public static string NameAt(IList list, int index) => list[index] switch
    {
        string name => name,
        ITuple pair => (string)pair[0]!,
        _ => index.ToString(),
    };

    /// <summary>A list counts its changes, also those that the program makes through an interface, with no event.</summary>
    public static int? VersionOf(IList? list) => list is null ? 0 : Fields.Optional(list.GetType(), "_version")?.GetValue(list) as int?;

    /// <summary>It is empty if the call is about no part.</summary>
    private static string? PathOf(CallFrame call, Module module) => (call.Site.Name, call.Arguments) switch
    {
        ("get_training" or "get_Count" or "GetName" or "register_forward_hook" or "register_forward_pre_hook", _) => "",
        ("get_Item" or "get_SequentialItems", [_, int index]) => ModuleWriter.ListOf(module) is { } list && (uint)index < list.Count ? NameAt(list, index) : null,
        ("get_Item" or "ContainsKey" or "TryGetValue" or "Add" or "append" or "register_module" or "add_module" or "register_parameter" or "register_buffer"
            or "get_parameter" or "has_parameter" or "get_buffer" or "has_buffer", [_, string name, ..]) => name,
        ("Add", [_, ITuple and [string name, _]]) => name,
        ("Add" or "append", _) => ModuleWriter.ListOf(module)?.Count.ToString(),
        _ => null,
    };

    private sealed class Shown
    {
        public int Version, Count, Registered, Placed;

        public Dictionary<string, int> Places => field ??= [];
    }
}
