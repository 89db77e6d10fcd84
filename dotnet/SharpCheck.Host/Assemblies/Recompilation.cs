using Microsoft.CodeAnalysis;
using Microsoft.CodeAnalysis.CSharp;
using Mono.Cecil;
using SharpCheck.Host.Compiling;

namespace SharpCheck.Host.Assemblies;

/// <summary>Binds an assembly's C# source again as its symbols describe it, to learn how each call was written.</summary>
internal static class Recompilation
{
    private static readonly string Framework = Path.GetDirectoryName(typeof(object).Assembly.Location)!;

    /// <summary>A call that does not bind, because a file or a reference is missing, is left out, and so claims nothing.</summary>
    public static List<SourceCall> CallsOf(ModuleDefinition module, Symbols symbols, IEnumerable<SourceFile> sources, IReadOnlyDictionary<string, string> managed)
    {
        if (symbols.Options.GetValueOrDefault("language") != "C#")
        {
            return [];
        }
        var language = new CSharpParseOptions(
            LanguageVersionFacts.TryParse(symbols.Options.GetValueOrDefault("language-version"), out var version) ? version : LanguageVersion.Preview,
            preprocessorSymbols: symbols.Options.GetValueOrDefault("define", "").Split(',', StringSplitOptions.RemoveEmptyEntries));
        var trees = sources
            .Where(source => source.Text is not null && source.Name.EndsWith(".cs", StringComparison.OrdinalIgnoreCase))
            .Select(source => CSharpSyntaxTree.ParseText(source.Text!, language, source.Name))
            .ToList();
        var options = new CSharpCompilationOptions(
            module.EntryPoint is null ? OutputKind.DynamicallyLinkedLibrary : OutputKind.ConsoleApplication,
            allowUnsafe: true,
            checkOverflow: symbols.Options.GetValueOrDefault("checked") == "True",
            // InternalsVisibleTo may name its key.
            cryptoPublicKey: [.. module.Assembly.Name.PublicKey],
            assemblyIdentityComparer: DesktopAssemblyIdentityComparer.Default);
        var compilation = CSharpCompilation.Create(module.Assembly.Name.Name, trees, ReferencesOf(symbols, managed), options);
        return [.. trees.SelectMany(tree => SourceCalls.Find(compilation.GetSemanticModel(tree)))];
    }

    private static IEnumerable<MetadataReference> ReferencesOf(Symbols symbols, IReadOnlyDictionary<string, string> managed)
    {
        foreach (var path in References.Framework)
        {
            yield return References.Of(path);
        }
        foreach (var (file, aliases) in symbols.References.Where(each => !File.Exists(Path.Combine(Framework, each.File))))
        {
            if (managed.TryGetValue(Path.GetFileNameWithoutExtension(file), out var path))
            {
                yield return aliases.Length == 0 ? References.Of(path) : References.Of(path).WithAliases(aliases);
            }
        }
    }
}
