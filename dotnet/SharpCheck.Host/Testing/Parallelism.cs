using System.Reflection;

namespace SharpCheck.Host.Testing;

/// <summary>Reads from a suite's attributes whether its classes may run side by side.</summary>
internal static class Parallelism
{
    private const BindingFlags Declared = BindingFlags.Public | BindingFlags.NonPublic | BindingFlags.Instance | BindingFlags.Static | BindingFlags.DeclaredOnly;
    private const int NUnitScopeNone = 2;

    /// <summary>False if any part of it says no. Null leaves it to the framework's default.</summary>
    public static bool? IsWanted(Assembly program)
    {
        var members = LoadableTypes(program).SelectMany(type => type.GetMethods(Declared).Prepend<MemberInfo>(type));
        var marks = program.CustomAttributes.Concat(members.SelectMany(MarksOf)).Where(mark =>
            mark.AttributeType.Name.Contains("Parallel", StringComparison.Ordinal) || mark.AttributeType.Name.StartsWith("Collection", StringComparison.Ordinal));
        return marks.Any(Forbids) ? false
            : program.CustomAttributes.Any(mark => mark.AttributeType.Name is "ParallelizableAttribute" or "ParallelizeAttribute") ? true
            : null;
    }

    private static bool Forbids(CustomAttributeData mark) => (mark.AttributeType.Name, mark.ConstructorArguments) switch
    {
        ("NonParallelizableAttribute" or "DoNotParallelizeAttribute" or "ParallelizationAttribute", _) => true,
        ("ParallelizableAttribute", [{ Value: NUnitScopeNone }]) or ("LevelOfParallelismAttribute", [{ Value: 0 or 1 }]) => true,
        _ => mark.NamedArguments.Any(each => (each.MemberName, each.TypedValue.Value)
            is ("DisableTestParallelization" or "DisableParallelization", true) or ("MaxParallelThreads" or "Workers", 1)),
    };

    private static IEnumerable<CustomAttributeData> MarksOf(MemberInfo member)
    {
        try
        {
            return member.GetCustomAttributesData();
        }
        catch (Exception error) when (error is IOException or TypeLoadException)
        {
            return [];
        }
    }

    private static IEnumerable<Type> LoadableTypes(Assembly program)
    {
        try
        {
            return program.GetTypes();
        }
        catch (ReflectionTypeLoadException partly)
        {
            return partly.Types.OfType<Type>();
        }
    }
}
