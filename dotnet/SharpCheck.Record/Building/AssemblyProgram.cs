using System.Reflection;
using System.Runtime.Loader;
using System.Text.Json;
using System.Text.Json.Nodes;
using SharpCheck.Host.Assemblies;
using SharpCheck.Host.Serving;

namespace SharpCheck.Record.Building;

/// <summary>Weaves a built application, with the dependencies that its build has put beside it.</summary>
internal static class AssemblyProgram
{
    private const string NoSymbols = "it has no portable symbols, so its calls have no lines. Keep the .pdb of the same build beside it, or give its project.";
    private const string NoText = "it is missing or has changed since the build, so its lines are not quoted, and the arguments that it leaves out are not known. Build again.";

    public static BuiltProgram Build(string name, string assembly, string folder)
    {
        RequireProgram(name, AssemblyInspector.Serve(assembly));
        var (manifest, configuration) = (Read(assembly, ".deps.json"), Read(assembly, ".runtimeconfig.json")?["runtimeOptions"]);
        var home = Path.GetDirectoryName(assembly)!;
        AssemblyDependencyResolver resolver = new(assembly);
        // The resolver knows which of a package's builds is for this system.
        var managed = Directory.GetFiles(home, "*.dll").ToDictionary(
            path => Path.GetFileNameWithoutExtension(path),
            path => resolver.ResolveAssemblyToPath(new AssemblyName { Name = Path.GetFileNameWithoutExtension(path) }) ?? path);
        var torchSharp = managed.GetValueOrDefault("TorchSharp") ?? throw new RefusalException($"there is no TorchSharp.dll beside {assembly}. Give a program that uses TorchSharp, with the whole output of its build.");
        var natives = NativeLibraries.Of(home);
        var settings = configuration?["configProperties"]?.AsObject().ToDictionary(each => each.Key, each => $"{each.Value}") ?? [];
        string[] own = [.. managed.Keys.Except(Packaged(manifest))];
        var built = AssemblyBuilder.Serve(new(new(assembly, managed, [.. natives], settings), own, torchSharp, true, Environment.CurrentDirectory, folder));
        return new(name, torchSharp, natives, built.Sources)
        {
            WithoutSource = [.. built.WithoutSource.Select(file => (file, NoText)), .. built.HasSymbols ? [] : new[] { (name, NoSymbols) }],
            Frameworks = [.. configuration?["frameworks"]?.AsArray().Select(each => (string)each!["name"]!) ?? []],
        };
    }

    private static void RequireProgram(string name, AssemblyFacts facts)
    {
        var fault = facts switch
        {
            _ when facts.References.Any(each => each.Split('.')[0] is "xunit" or "nunit" or "MSTest" || each.Contains("TestPlatform")) =>
                "is a test suite, and a trace holds one program. Use `sharpcheck compare --filter TEST --trace FILE`",
            { HasEntryPoint: false } => "is a library, with no Main. Give a program that uses it",
            { IsReferenceOnly: true } => "is a reference assembly, which holds no code. Give the one under bin",
            _ when facts.Framework?.StartsWith(".NETFramework", StringComparison.Ordinal) is true => "is built for the .NET Framework. Build it for net8.0 or later",
            _ => null,
        };
        if (fault is not null)
        {
            throw new RefusalException($"{name} {fault}.");
        }
    }

    /// <summary>The assemblies that are not the user's code.</summary>
    private static IEnumerable<string> Packaged(JsonNode? manifest) =>
        from library in manifest?["targets"]?.AsObject().SelectMany(target => target.Value!.AsObject()) ?? []
        where (string?)manifest!["libraries"]?[library.Key]?["type"] is "package" or "runtimepack"
        from asset in library.Value!["runtime"]?.AsObject() ?? []
        select Path.GetFileNameWithoutExtension(asset.Key);

    private static JsonNode? Read(string assembly, string suffix)
    {
        var path = Path.ChangeExtension(assembly, suffix);
        try
        {
            return File.Exists(path) ? JsonNode.Parse(File.ReadAllText(path)) : null;
        }
        catch (JsonException error)
        {
            throw new RefusalException($"{path} cannot be read ({error.Message}). Build the project again.");
        }
    }
}
