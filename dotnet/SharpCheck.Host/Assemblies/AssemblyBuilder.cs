using Mono.Cecil;
using Mono.Cecil.Cil;
using SharpCheck.Host.Compiling;
using SharpCheck.Host.Serving;
using SharpCheck.Host.Weaving;

namespace SharpCheck.Host.Assemblies;

/// <param name="Own">The libraries that are the user's code. What any other one does is reported at the line that called it.</param>
internal sealed record AssemblyRequest(AppFiles App, string[] Own, string Torchsharp, bool Tapped, string? RelativeTo, string Folder);

/// <param name="WithoutSource">The files with calls into TorchSharp that are gone, or have changed since the build.</param>
internal sealed record AssemblyAnswer(Dictionary<string, string> Sources, bool HasSymbols, List<string> WithoutSource);

/// <summary>Weaves a built assembly, and its dependencies that are built on TorchSharp, into a folder that a worker can run.</summary>
internal sealed class AssemblyBuilder(AssemblyRequest request)
{
    private const string WovenFolder = "app";
    private const string NUnit = "nunit.framework";
    private readonly Dictionary<string, string> managed = new(request.App.Managed, StringComparer.OrdinalIgnoreCase);
    private readonly Dictionary<string, string> texts = [];
    private readonly HashSet<string> withoutText = [];

    public static AssemblyAnswer Serve(AssemblyRequest request) => new AssemblyBuilder(request).Build();

    private AssemblyAnswer Build()
    {
        managed.TryAdd("TorchSharp", request.Torchsharp);
        using var resolver = new Libraries(request.Torchsharp, managed.Values);
        var program = resolver.Read(request.App.Assembly).MainModule;
        var libraries = resolver.BuiltOnTorchSharp(program, request.Own).Where(library => request.Tapped || IsOwn(library)).ToList();
        libraries = request.Tapped ? resolver.WithHelpers(program, libraries) : libraries;
        var originals = libraries.Prepend(program).Select(module => (Module: module, Path: module == program ? request.App.Assembly : managed.GetValueOrDefault(module.Assembly.Name.Name, module.Name))).ToList();
        var sites = ProgramWeaver.Weave(
            [.. originals.Select(each => (each.Module, each.Module == program || IsOwn(each.Module) ? ReadSources(each.Module, each.Path) : []))],
            request.Tapped);

        Directory.CreateDirectory(Path.Combine(request.Folder, WovenFolder));
        List<WovenFile> files = [];
        foreach (var (module, path) in originals)
        {
            files.Add(new(module.Assembly.Name.Name, Path.Combine(WovenFolder, Path.GetFileName(path))));
            Write(module, Path.Combine(request.Folder, files[^1].Path));
        }
        // Its TestDirectory is where a test's assembly lies, which must not be this folder.
        if (managed.TryGetValue(NUnit, out var nunit))
        {
            var framework = resolver.Read(nunit).MainModule;
            Weaver.Methods(framework).ToList().ForEach(Surroundings.Weave);
            Write(framework, request.App.Managed[NUnit] = Path.Combine(request.Folder, WovenFolder, Path.GetFileName(nunit)));
        }
        SavedSites.Save(request.Folder, sites);
        new ProgramLayout(files, request.App).Save(request.Folder);
        return new(texts, program.HasSymbols, [.. sites.Select(site => site.File).Intersect(withoutText)]);
    }

    private bool IsOwn(ModuleDefinition library) => request.Own.Contains(library.Assembly.Name.Name);

    /// <summary>Gives the module its lines, under the file names that reports use.</summary>
    private IEnumerable<SourceCall> ReadSources(ModuleDefinition module, string path)
    {
        if (Symbols.Of(path) is not { } symbols)
        {
            return [];
        }
        module.ReadSymbols(symbols.Path is null
            ? new EmbeddedPortablePdbReaderProvider().GetSymbolReader(module, path)
            : new PortablePdbReaderProvider().GetSymbolReader(module, new MemoryStream(File.ReadAllBytes(symbols.Path))));
        var sources = symbols.Sources.DistinctBy(source => source.Url).Select(new SourceFinder(path, request.RelativeTo).Find).ToDictionary(source => source.Url);
        var documents = Weaver.Methods(module).SelectMany(method => method.DebugInformation.SequencePoints).Select(point => point.Document);
        foreach (var document in documents.Distinct().ToList())
        {
            var source = sources[document.Url];
            document.Url = source.Name;
            if (source.Text is null)
            {
                withoutText.Add(source.Name);
            }
            else
            {
                texts[source.Name] = source.Text.ToString();
            }
        }
        return request.Tapped ? Recompilation.CallsOf(module, symbols, sources.Values, managed) : [];
    }

    private static void Write(ModuleDefinition module, string path)
    {
        // Precompiled code would be that of the methods as they were.
        (module.Attributes, module.Architecture) = (ModuleAttributes.ILOnly, TargetArchitecture.I386);
        try
        {
            module.Write(path, new WriterParameters { SymbolWriterProvider = module.HasSymbols ? new PortablePdbWriterProvider() : null });
        }
        catch (ResolutionException error)
        {
            throw new RefusalException($"{module.Name} needs {error.Scope?.Name}.dll, which was not found. Give the whole output of the build.");
        }
    }
}
