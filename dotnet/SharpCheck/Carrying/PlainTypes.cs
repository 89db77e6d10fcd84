using System.Collections.Concurrent;
using System.Collections.ObjectModel;
using System.Linq.Expressions;
using System.Reflection;
using System.Runtime.CompilerServices;

namespace SharpCheck.Carrying;

/// <summary>Which objects mean the same in another process, which may run another version of .NET.</summary>
internal static class PlainTypes
{
    private const BindingFlags Own = BindingFlags.Instance | BindingFlags.Public | BindingFlags.NonPublic | BindingFlags.DeclaredOnly;
    private static readonly ConcurrentDictionary<FieldInfo, Func<object, object?>> Getters = new();

    private static readonly Type[] Collections =
        [typeof(List<>), typeof(LinkedList<>), typeof(HashSet<>), typeof(SortedSet<>), typeof(Dictionary<,>), typeof(SortedDictionary<,>)];

    public static IEnumerable<Type> Lineage(Type? type)
    {
        for (; type is not null; type = type.BaseType)
        {
            yield return type;
        }
    }

    public static IEnumerable<FieldInfo> FieldsOf(Type type) => Lineage(type).SelectMany(each => each.GetFields(Own));

    /// <summary>Reflection would run the static initializer of the field's class, which may need libtorch.</summary>
    public static object? ValueOf(FieldInfo field, object owner) =>
        field.DeclaringType is { TypeInitializer: not null } type && !IsFrameworks(type) && !field.FieldType.IsPointer
            ? Getters.GetOrAdd(field, Getter)(owner)
            : field.GetValue(owner);

    public static bool IsNumber(Type type) => type.IsPrimitive && type != typeof(nint) && type != typeof(nuint);

    public static bool IsFrameworks(Type type) => type.Assembly.IsDynamic || type.Assembly.FullName!.StartsWith("System.", StringComparison.Ordinal);

    public static bool IsTorchSharps(Type type) => Lineage(type).Any(each => each.Assembly.GetName().Name == "TorchSharp");

    /// <summary>Whether a new one with the same items added is the same.</summary>
    public static bool IsCollection(object value)
    {
        var type = value.GetType();
        return type.IsGenericType && Collections.Contains(type.GetGenericTypeDefinition())
            && (type.GetProperty("Comparer") is not { } comparer || Equals(comparer.GetValue(value), comparer.GetValue(Activator.CreateInstance(type))));
    }

    /// <summary>Whether a copy of its fields is the same, provided that they can be copied.</summary>
    public static bool IsItsFields(Type type)
    {
        if (type.IsValueType)
        {
            // A buffer shows only its first element as a field.
            return !type.IsPrimitive && !type.IsDefined(typeof(InlineArrayAttribute)) && !type.IsDefined(typeof(UnsafeValueTypeAttribute));
        }
        if (IsTorchSharps(type))
        {
            return type.FullName == "TorchSharp.torch+Device";
        }
        return Lineage(type).All(each => each == typeof(object) || !IsFrameworks(each) || each.IsAssignableTo(typeof(ITuple))
            || (each.IsGenericType && each.GetGenericTypeDefinition() == typeof(ReadOnlyCollection<>)));
    }

    private static Func<object, object?> Getter(FieldInfo field)
    {
        var owner = Expression.Parameter(typeof(object));
        var value = Expression.Field(Expression.Convert(owner, field.DeclaringType!), field);
        return Expression.Lambda<Func<object, object?>>(Expression.Convert(value, typeof(object)), owner).Compile();
    }
}
