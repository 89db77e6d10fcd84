using System.Collections.Concurrent;
using System.Reflection;
using System.Runtime.CompilerServices;
using SharpCheck.Host.Tapping.LateBinding;

namespace SharpCheck.Host.Tapping;

/// <summary>Knows which of the program's methods are callbacks, and which are overrides.</summary>
internal static class Callbacks
{
    private static readonly ConcurrentDictionary<string, bool> Handed = new();
    private static readonly ConcurrentDictionary<Type, HashSet<(string Name, int ParameterCount)>> Overridden = new();
    private static readonly HashSet<Assembly> Woven = [];
    private static readonly ConditionalWeakTable<Delegate, object?> Reflected = [];

    /// <summary>Called before the program starts, for it and for each library that is traced with it.</summary>
    public static void AddWoven(Assembly assembly) => Woven.Add(assembly);

    public static bool IsWoven(Assembly assembly) => Woven.Contains(assembly);

    public static IEnumerable<string> WovenPaths => Woven.Select(assembly => assembly.Location);

    public static string Key(string typeName, string methodName) => $"{typeName}.{methodName}";

    /// <summary>The weaver did not see that its method would become a delegate, so that method reports nothing.</summary>
    public static void NoteReflected(Delegate? made)
    {
        if (made is not null)
        {
            Reflected.TryAdd(made, null);
        }
    }

    /// <summary>Notes that TorchSharp was given a delegate. Returns its key, or null if its calls cannot be seen.</summary>
    public static string? Hand(Delegate callback)
    {
        if (!callback.HasSingleTarget || Reflected.TryGetValue(callback, out _) || callback.Method.DeclaringType is not { } owner || !IsWoven(owner.Assembly))
        {
            return null;
        }
        var key = Key(owner.Name, callback.Method.Name);
        Handed[key] = true;
        return key;
    }

    public static bool IsCallback(string key) => key is "forward" or "backward" || Handed.ContainsKey(key);

    /// <summary>The inherited virtual methods that the program's own classes replace in <paramref name="type"/>.</summary>
    public static HashSet<(string Name, int ParameterCount)> Overrides(Type type) => Overridden.GetOrAdd(type, static type =>
    [
        .. type.GetMethods(BindingFlags.Instance | BindingFlags.Public | BindingFlags.NonPublic)
            .Where(method => method.IsVirtual && (IsWoven(method.DeclaringType!.Assembly) || IsWrappersForward(method)))
            .Where(method => Members.IsTorchSharp(method.GetBaseDefinition().DeclaringType) || ImplementsTorchSharp(type, method))
            .Select(method => (method.Name.Split('.')[^1], method.GetParameters().Length)),
    ]);

    /// <summary>A method for one of the program's own interfaces is virtual too, and replaces nothing.</summary>
    private static bool ImplementsTorchSharp(Type type, MethodInfo method) =>
        type.GetInterfaces().Where(Members.IsTorchSharp).Any(contract => type.GetInterfaceMap(contract).TargetMethods.Contains(method));

    private static bool IsWrappersForward(MethodInfo method) => method.Name == "forward" && method.Module == typeof(Distributed).Module;
}
