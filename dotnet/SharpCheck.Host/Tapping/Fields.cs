using System.Collections.Concurrent;
using System.Reflection;
using SharpCheck.Host.Tapping.LateBinding;
using SharpCheck.Host.Weaving;

namespace SharpCheck.Host.Tapping;

/// <summary>Reads fields directly. TorchSharp's accessors hide some state, and the program may override them.</summary>
internal static class Fields
{
    private const BindingFlags Declared = BindingFlags.Instance | BindingFlags.Public | BindingFlags.NonPublic | BindingFlags.DeclaredOnly;
    private static readonly ConcurrentDictionary<Type, FieldInfo[]> ByType = new();
    private static readonly ConcurrentDictionary<Type, FieldInfo[]> PublicByType = new();
    private static readonly ConcurrentDictionary<Type, Dictionary<string, FieldInfo>> ByName = new();
    private static readonly ConcurrentDictionary<string, bool> Missing = new();
    private static readonly ConcurrentQueue<string> Unreported = new();

    /// <summary>All instance fields, those of the most derived class first.</summary>
    public static FieldInfo[] Of(Type type) => ByType.GetOrAdd(
        type, static type => [.. type.GetFields(Declared), .. type.BaseType is { } parent ? Of(parent) : []]);

    /// <summary>A field that TorchSharp declares. Null if this build lacks it, which the next <see cref="ReportMissing"/> tells.</summary>
    public static FieldInfo? Find(Type type, string name)
    {
        var field = Named(type, name);
        if (field is null && Missing.TryAdd(name, true))
        {
            Unreported.Enqueue(name);
        }
        return field;
    }

    public static object? Read(object owner, string name) => Find(owner.GetType(), name)?.GetValue(owner);

    /// <summary>For a field that only some versions of TorchSharp have a use for. Versions may differ in its name.</summary>
    public static FieldInfo? Optional(Type type, params ReadOnlySpan<string> names)
    {
        foreach (var name in names)
        {
            if (Named(type, name) is { } field)
            {
                return field;
            }
        }
        return null;
    }

    /// <summary>Call it where the turn is not held.</summary>
    public static void ReportMissing(CallSite place)
    {
        while (!Unreported.IsEmpty && Tap.IsFollowing && Unreported.TryDequeue(out var name))
        {
            LateSites.ReportUnfollowed("Field", name.TrimStart('<').Split('>')[0], place);
        }
    }

    public static FieldInfo[] Public(Type type) =>
        PublicByType.GetOrAdd(type, static type => [.. Of(type).Where(field => field.IsPublic).DistinctBy(field => field.Name)]);

    /// <summary>A class of the program may have another of the same name.</summary>
    private static FieldInfo? Named(Type type, string name) =>
        ByName.GetOrAdd(type, static type => Enumerable.Reverse(Of(type)).DistinctBy(field => field.Name).ToDictionary(field => field.Name)).GetValueOrDefault(name);
}
