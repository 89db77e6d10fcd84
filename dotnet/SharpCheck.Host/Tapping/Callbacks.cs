using System.Collections.Concurrent;
using System.Reflection;

namespace SharpCheck.Host.Tapping;

/// <summary>Knows which of the program's methods are callbacks, and which are overrides.</summary>
internal static class Callbacks
{
    private static readonly ConcurrentDictionary<string, bool> Handed = new();
    private static readonly ConcurrentDictionary<Type, HashSet<(string Name, int ParameterCount)>> Overridden = new();
    private static readonly HashSet<Assembly> Woven = [];

    /// <summary>Called before the program starts, for it and for each library that is traced with it.</summary>
    public static void AddWoven(Assembly assembly) => Woven.Add(assembly);

    public static bool IsWoven(Assembly assembly) => Woven.Contains(assembly);

    public static string Key(string typeName, string methodName) => $"{typeName}.{methodName}";

    /// <summary>Notes that TorchSharp was given a delegate. Returns its key, or null if its calls cannot be seen.</summary>
    public static string? Hand(Delegate callback)
    {
        if (!callback.HasSingleTarget || callback.Method.DeclaringType is not { } owner || !IsWoven(owner.Assembly))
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
            .Select(method => (method.Name.Split('.')[^1], method.GetParameters().Length)),
    ]);

    private static bool IsWrappersForward(MethodInfo method) => method.Name == "forward" && method.Module == typeof(Distributed).Module;
}
