using Mono.Cecil;

namespace SharpCheck.Host.Weaving;

/// <summary>Finds the assemblies that a program refers to. Those that refer to TorchSharp are woven with it.</summary>
internal sealed class Libraries : DefaultAssemblyResolver
{
    // TorchSharp and the framework are never changed, so what Cecil has read of them serves the next program too.
    private static readonly FileCache<Libraries> Unwoven = new(path => new(path));
    private static readonly string Framework = Path.GetDirectoryName(typeof(object).Assembly.Location)!;
    private readonly Dictionary<string, string> paths = new(StringComparer.OrdinalIgnoreCase);
    private readonly Dictionary<string, AssemblyDefinition?> found = new(StringComparer.OrdinalIgnoreCase);
    private readonly Libraries? unwoven;

    public Libraries(string torchSharpPath, IEnumerable<string> references)
    {
        AddSearchDirectory(Framework);
        AddSearchDirectory(HostFiles.Folder);
        unwoven = Unwoven.Of(torchSharpPath);
        foreach (var path in references.Where(path => !File.Exists(Path.Combine(Framework, Path.GetFileName(path)))))
        {
            paths[Path.GetFileNameWithoutExtension(path)] = path;
            AddSearchDirectory(Path.GetDirectoryName(path));
        }
        paths.Remove("TorchSharp");
        paths.Remove("SharpCheck");
    }

    private Libraries(string torchSharpPath)
    {
        AddSearchDirectory(Framework);
        AddSearchDirectory(HostFiles.Folder);
        // A library may have been built against another version of TorchSharp than the one that runs.
        found["TorchSharp"] = Read(torchSharpPath);
    }

    /// <summary>Among all that the program refers to, however indirectly, and the libraries that are named. Those may reach it through <c>dynamic</c> or reflection alone.</summary>
    public List<ModuleDefinition> BuiltOnTorchSharp(ModuleDefinition program, params IEnumerable<string> named)
    {
        List<ModuleDefinition> used = [program];
        HashSet<string> seen = new([program.Assembly.Name.Name], StringComparer.OrdinalIgnoreCase);
        for (var at = 0; at < used.Count; at++)
        {
            foreach (var name in used[at].AssemblyReferences.Select(name => name.Name).Concat(named))
            {
                if (seen.Add(name) && paths.ContainsKey(name) && Resolve(new AssemblyNameReference(name, null)) is { } library)
                {
                    used.Add(library.MainModule);
                }
            }
        }
        // One that only lies beside the program, such as a test runner, uses reflection for its own ends.
        var called = used.SelectMany(each => each.AssemblyReferences).Select(name => name.Name).Intersect(named).ToHashSet();
        return [.. used.Skip(1).Where(library => library.AssemblyReferences.Any(name => name.Name == "TorchSharp") || (called.Contains(library.Assembly.Name.Name) && BindsLate(library)))];

        static bool BindsLate(ModuleDefinition library) => library.GetMemberReferences().Any(member =>
            member.DeclaringType.Namespace == "Microsoft.CSharp.RuntimeBinder" || TapRules.IsReflection(member.DeclaringType.FullName, member.Name));
    }

    /// <summary>The libraries, and the package's training helpers if they or the program use those.</summary>
    public List<ModuleDefinition> WithHelpers(ModuleDefinition program, List<ModuleDefinition> libraries) =>
        (found[TrainingHelpers.Name] = TrainingHelpers.CopyFor(libraries.Prepend(program), Read)) is { } helpers ? [.. libraries, helpers.MainModule] : libraries;

    /// <summary>Null if it is missing, which harms a program only when it runs the code that needs it.</summary>
    public override AssemblyDefinition? Resolve(AssemblyNameReference name)
    {
        if (!found.TryGetValue(name.Name, out var assembly))
        {
            try
            {
                assembly = paths.TryGetValue(name.Name, out var path) ? Read(path)
                    : unwoven is not null && (name.Name == "TorchSharp" || File.Exists(Path.Combine(Framework, $"{name.Name}.dll"))) ? unwoven.Resolve(name)
                    : base.Resolve(name);
            }
            catch (Exception error) when (error is AssemblyResolutionException or BadImageFormatException)
            {
                assembly = null;
            }
            found[name.Name] = assembly;
        }
        return assembly;
    }

    public AssemblyDefinition Read(string path) =>
        AssemblyDefinition.ReadAssembly(path, new ReaderParameters { AssemblyResolver = this, InMemory = true });
}
