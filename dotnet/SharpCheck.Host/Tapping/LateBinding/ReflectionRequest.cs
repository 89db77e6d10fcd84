using System.Reflection;
using SharpCheck.Host.Weaving;

namespace SharpCheck.Host.Tapping.LateBinding;

/// <summary>What one of the calls that <see cref="TapRules.IsReflection"/> lists asks for, read by the names of its parameters.</summary>
internal sealed class ReflectionRequest(CallSite place, object?[] arguments)
{
    private const BindingFlags All = BindingFlags.Public | BindingFlags.NonPublic | BindingFlags.Instance | BindingFlags.Static | BindingFlags.FlattenHierarchy;

    public CallSite Place => place;

    /// <summary>The members of which it will use one.</summary>
    public MemberInfo?[] Candidates => field ??= (place.Name, arguments) switch
    {
        ("GetValue", [PropertyInfo property, ..]) => [property.GetMethod],
        ("SetValue", [PropertyInfo property, ..]) => [property.SetMethod],
        ("CreateInstance", [Type type, ..]) => type.GetConstructors(Flags.HasFlag(BindingFlags.NonPublic) || Named("nonPublic") is true ? All & ~BindingFlags.Static : BindingFlags.Public | BindingFlags.Instance),
        ("CreateInstance", [Assembly assembly, string name, ..]) => assembly.GetType(name, throwOnError: false, ignoreCase: true)?.GetConstructors() ?? [],
        ("InvokeMember", [Type type, string name, ..]) => [.. type.GetMember(name, All).Select(Accessed)],
        _ => [.. arguments.OfType<MemberInfo>().Take(1)],
    };

    /// <summary>Whether it makes the call itself, and converts the arguments in the usual way.</summary>
    public bool IsPlainCall => place.Name is "Invoke" or "GetValue" or "SetValue" or "CreateInstance" or "InvokeMember" && Named("binder") is null && Named("namedParameters") is null;

    public object? Receiver => Named("obj") ?? Named("target");

    /// <summary>The program's own array.</summary>
    public object?[] Array => (Named("parameters") ?? Named("args") ?? Named("index")) as object?[] ?? [];

    public object?[] Values => place.Name == "SetValue" ? [.. Array, Named("value")] : Array;

    public bool WrapsExceptions => !Flags.HasFlag(BindingFlags.DoNotWrapExceptions);

    private BindingFlags Flags => arguments.OfType<BindingFlags>().FirstOrDefault();

    private MemberInfo? Accessed(MemberInfo member) => member switch
    {
        PropertyInfo property => Flags.HasFlag(BindingFlags.SetProperty) ? property.SetMethod : property.GetMethod,
        FieldInfo => Flags.HasFlag(BindingFlags.SetField) ? member : null,
        _ => member,
    };

    private object? Named(string name) => place.Parameters.Zip(arguments.Skip(place.HasReceiver() ? 1 : 0)).FirstOrDefault(each => each.First.Name == name).Second;
}
