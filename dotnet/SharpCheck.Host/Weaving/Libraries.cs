using Mono.Cecil;

namespace SharpCheck.Host.Weaving;

/// <summary>Finds the assemblies that a program refers to. Those that refer to TorchSharp are woven with it.</summary>
internal sealed class Libraries : DefaultAssemblyResolver
{
    private readonly Dictionary<string, string> paths = [];
    private readonly AssemblyDefinition torchSharp;

    public Libraries(string torchSharpPath, IEnumerable<string> references)
    {
        AddSearchDirectory(Path.GetDirectoryName(typeof(object).Assembly.Location));
        AddSearchDirectory(Path.GetDirectoryName(typeof(Libraries).Assembly.Location));
        torchSharp = Read(torchSharpPath);
        foreach (var path in references)
        {
            paths[Path.GetFileNameWithoutExtension(path)] = path;
            AddSearchDirectory(Path.GetDirectoryName(path));
        }
    }

    public List<ModuleDefinition> BuiltOnTorchSharp(ModuleDefinition program)
    {
        List<ModuleDefinition> used = [program];
        for (var at = 0; at < used.Count; at++)
        {
            foreach (var name in used[at].AssemblyReferences)
            {
                if (paths.Remove(name.Name, out var path))
                {
                    var library = Read(path);
                    RegisterAssembly(library);
                    used.Add(library.MainModule);
                }
            }
        }
        return [.. used.Skip(1).Where(library => library.AssemblyReferences.Any(name => name.Name == "TorchSharp"))];
    }

    /// <summary>A library may have been built against another version of TorchSharp than the one that runs.</summary>
    public override AssemblyDefinition Resolve(AssemblyNameReference name) => name.Name == "TorchSharp" ? torchSharp : base.Resolve(name);

    private AssemblyDefinition Read(string path) =>
        AssemblyDefinition.ReadAssembly(path, new ReaderParameters { AssemblyResolver = this, InMemory = true });
}
