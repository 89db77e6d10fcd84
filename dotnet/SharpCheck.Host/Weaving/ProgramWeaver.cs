using Mono.Cecil;
using SharpCheck.Host.Compiling;
using SharpCheck.Host.Tapping;

namespace SharpCheck.Host.Weaving;

/// <summary>Weaves the modules of one program, whose call sites are numbered together.</summary>
internal static class ProgramWeaver
{
    /// <param name="modules">The program, and then its libraries, each with the calls that its source is known to make.</param>
    public static List<CallSite> Weave(IReadOnlyList<(ModuleDefinition Module, IEnumerable<SourceCall> Calls)> modules, bool tapped)
    {
        List<CallSite> sites = [.. BuiltInSites.All];
        if (tapped)
        {
            HashSet<string> libraries = [.. modules.Skip(1).Select(each => each.Module.Assembly.Name.Name)];
            HashSet<MethodDefinition> callbacks = [];
            HashSet<string> inherited = [.. modules.SelectMany(each => each.Module.GetTypes()).SelectMany(TapRules.InheritedForInterfaces)];
            var weavers = modules.Select(each => (Weaver: new Weaver(each.Module, sites, libraries, callbacks, inherited), each.Calls)).ToList();
            weavers.ForEach(each => each.Weaver.WeaveCalls(each.Calls));
            weavers.ForEach(each => each.Weaver.WeaveCallbacks());
            modules.ToList().ForEach(each => HostDrawWeaver.Weave(each.Module));
        }
        modules.SelectMany(each => Weaver.Methods(each.Module)).ToList().ForEach(Surroundings.Weave);
        return sites;
    }
}
