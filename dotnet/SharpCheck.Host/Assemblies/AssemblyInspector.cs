using Mono.Cecil;
using SharpCheck.Host.Serving;

namespace SharpCheck.Host.Assemblies;

/// <param name="Framework">Such as <c>.NETCoreApp,Version=v8.0</c>.</param>
internal sealed record AssemblyFacts(string Name, bool HasEntryPoint, bool IsReferenceOnly, string? Framework, string[] References);

internal static class AssemblyInspector
{
    public static AssemblyFacts Serve(string path)
    {
        try
        {
            using var assembly = AssemblyDefinition.ReadAssembly(path);
            var marks = assembly.CustomAttributes.ToLookup(mark => mark.AttributeType.Name);
            return new(
                assembly.Name.Name,
                assembly.EntryPoint is not null,
                marks.Contains("ReferenceAssemblyAttribute"),
                marks["TargetFrameworkAttribute"].FirstOrDefault()?.ConstructorArguments[0].Value as string,
                [.. assembly.MainModule.AssemblyReferences.Select(name => name.Name)]);
        }
        catch (Exception error) when (error is not OutOfMemoryException)
        {
            // Cecil throws all kinds of exception at a damaged file.
            throw new RefusalException($"{path} is not a .NET assembly, or is damaged. Give the .dll that `dotnet build` makes.");
        }
    }
}
