using System.Reflection;

namespace SharpCheck.Carrying;

/// <summary>The names that the user wrote, from those that the compiler made.</summary>
internal static class Names
{
    public static string OfTest(MethodInfo body)
    {
        var type = body.DeclaringType;
        if (type?.Name.Split('@') is [var function, _, ..])
        {
            // F# makes a class of each lambda.
            return function;
        }
        while (type is { DeclaringType: not null, Name: ['<', ..] })
        {
            type = type.DeclaringType;
        }
        return $"{(type is null ? "" : OfType(type))}.{Written(body.Name)}";
    }

    /// <summary>The links from a closure to its outer ones, and to <c>this</c>, have no name of their own.</summary>
    public static string OfField(string owner, FieldInfo field)
    {
        var name = field.Name.StartsWith("CS$", StringComparison.Ordinal) || field.Name.StartsWith("<>", StringComparison.Ordinal) ? "" : Written(field.Name);
        return owner.Length > 0 && name.Length > 0 ? $"{owner}.{name}" : owner + name;
    }

    public static string OfType(Type type) => type.Name.Split('`')[0];

    private static string Written(string name) => name.TrimStart('<').Split('>')[0];
}
