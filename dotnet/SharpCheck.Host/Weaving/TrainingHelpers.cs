using Mono.Cecil;
using Mono.Cecil.Cil;
using SharpCheck.Host.Tapping;

namespace SharpCheck.Host.Weaving;

/// <summary>
/// The package's training helpers call TorchSharp, and must be checked like any library. The host shares SharpCheck.dll with
/// the program, so that cannot be woven. The program is given a library with a copy of the helpers instead.
/// </summary>
public static class TrainingHelpers
{
    internal const string Name = "SharpCheck.Training";

    public static void MarkCaller() => Stacks.AnchorAtCaller();

    /// <summary>Points the modules at the copy. Null if none of them uses a helper.</summary>
    internal static AssemblyDefinition? CopyFor(IEnumerable<ModuleDefinition> modules, Func<string, AssemblyDefinition> read)
    {
        var uses = modules.SelectMany(each => each.GetTypeReferences()).Where(type => type is { Namespace: Name, Scope.Name: "SharpCheck" }).ToList();
        if (uses.Count == 0)
        {
            return null;
        }
        var copy = read(HostFiles.SharpCheck);
        (copy.Name.Name, copy.MainModule.Name) = (Name, $"{Name}.dll");
        // Those in no namespace are the compiler's. A call of Expect is known by its name.
        foreach (var type in copy.MainModule.Types.Where(type => type.Namespace.StartsWith("SharpCheck", StringComparison.Ordinal) && type is not ({ Namespace: Name } or { Name: "Expect" })).ToList())
        {
            copy.MainModule.Types.Remove(type);
        }
        var mark = copy.MainModule.ImportReference(typeof(TrainingHelpers).GetMethod(nameof(MarkCaller)));
        Weaver.Methods(copy.MainModule).Single(method => method.Name == nameof(MarkCaller)).Body.Instructions.Insert(0, Instruction.Create(OpCodes.Call, mark));
        foreach (var types in uses.GroupBy(type => type.Module))
        {
            var scope = new AssemblyNameReference(Name, copy.Name.Version);
            types.Key.AssemblyReferences.Add(scope);
            types.ToList().ForEach(type => type.Scope = scope);
        }
        return copy;
    }
}
