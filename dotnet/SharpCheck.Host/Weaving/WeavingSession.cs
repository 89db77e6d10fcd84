using Mono.Cecil;
using SharpCheck.Host.Compiling;
using SharpCheck.Host.Tapping;

namespace SharpCheck.Host.Weaving;

/// <summary>Weaves the modules of one program, whose call sites are numbered together.</summary>
internal sealed class WeavingSession(bool tapped, IEnumerable<ModuleDefinition> libraries)
{
    private readonly HashSet<string> libraryNames = [.. libraries.Select(library => library.Assembly.Name.Name)];

    public List<CallSite> Sites { get; } = [.. BuiltInSites.All];

    public void Weave(ModuleDefinition module, IEnumerable<SourceCall> calls)
    {
        if (tapped)
        {
            // Only code that has lines can anchor the calls of a library.
            new Weaver(module, Sites, module.HasSymbols ? libraryNames : []).WeaveAll(calls);
        }
        Weaver.Methods(module).ForEach(Surroundings.Weave);
    }
}
