using Mono.Cecil;
using Mono.Cecil.Cil;
using SharpCheck.Host.Compiling.Repairing;
using SharpCheck.Host.Weaving;

namespace SharpCheck.Host.Compiling;

/// <summary>A script, or a file that it loads. The lines of all of them are numbered together.</summary>
/// <param name="Offset">What has been added to the number of each of its lines.</param>
internal sealed record GivenFile(string Path, int Offset);

/// <param name="Compiled">The name under which the cell was compiled.</param>
/// <param name="References">TorchSharp comes first.</param>
internal sealed record RelocationRequest(Cell Cell, string Assembly, string Compiled, GivenFile[] Files, string[] References);

/// <summary>Moves a program's symbols and call sites from the text that was compiled to the files that the user gave.</summary>
internal static class Relocator
{
    private const int LastColumnInSymbols = ushort.MaxValue - 2;

    /// <summary>Changes an assembly that another compiler has made, in place.</summary>
    public static bool Serve(RelocationRequest request)
    {
        var symbols = Path.ChangeExtension(request.Assembly, ".pdb");
        var image = new Image(File.ReadAllBytes(request.Assembly), File.ReadAllBytes(symbols));
        image = Relocate(image, Draft.Of([request.Cell]), request.Compiled, request.Files, request.References);
        File.WriteAllBytes(request.Assembly, image.Assembly);
        File.WriteAllBytes(symbols, image.Symbols);
        return true;
    }

    /// <summary>It comes after weaving, which pairs calls with statements by their true places.</summary>
    public static WovenProgram Relocate(WovenProgram woven, Draft draft, GivenFile[] files, string[] references) => woven with
    {
        Image = Relocate(woven.Image, draft, files[0].Path, files, references),
        Sites = [.. woven.Sites.Select(site => site.File == files[0].Path && site.Line > 0 && Place(draft.OriginAt(site.Line, site.Column), files) is var origin
            ? site with { File = origin.File, Line = origin.Line, Column = origin.Column }
            : site)],
    };

    private static (string File, int Line, int Column) Place(Repairing.Origin origin, GivenFile[] files) =>
        files.LastOrDefault(each => each.Offset < origin.Line, files[0]) is var file ? (file.Path, origin.Line - file.Offset, origin.Column) : default;

    private static Image Relocate(Image image, Draft draft, string compiled, GivenFile[] files, string[] references)
    {
        using var resolver = new Libraries(references[0], references[1..]);
        using var module = ModuleDefinition.ReadModule(new MemoryStream(image.Assembly), new ReaderParameters
        {
            AssemblyResolver = resolver,
            SymbolStream = new MemoryStream(image.Symbols),
            SymbolReaderProvider = new PortablePdbReaderProvider(),
        });
        var points = Weaver.Methods(module).SelectMany(method => method.DebugInformation.SequencePoints);
        var documents = files.ToDictionary(file => file.Path, file => new Document(file.Path));
        foreach (var point in points.Where(point => point.Document.Url == compiled).ToList())
        {
            var origin = Place(draft.OriginAt(point.StartLine, point.StartColumn), files);
            documents[origin.File].Language = point.Document.Language;
            point.Document = documents[origin.File];
            if (!point.IsHidden)
            {
                // From here on, only where a statement starts is of interest.
                point.StartLine = point.EndLine = origin.Line;
                point.StartColumn = Math.Clamp(origin.Column, 1, LastColumnInSymbols);
                point.EndColumn = point.StartColumn + 1;
            }
        }
        using MemoryStream assembly = new(), symbols = new();
        module.Write(assembly, new WriterParameters { SymbolStream = symbols, SymbolWriterProvider = new PortablePdbWriterProvider() });
        return new(assembly.ToArray(), symbols.ToArray());
    }
}
