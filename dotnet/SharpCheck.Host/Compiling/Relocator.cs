using Mono.Cecil;
using Mono.Cecil.Cil;
using SharpCheck.Host.Compiling.Repairing;
using SharpCheck.Host.Weaving;

namespace SharpCheck.Host.Compiling;

/// <param name="Compiled">The name under which the cell was compiled.</param>
/// <param name="Given">The name of the file that it came from.</param>
/// <param name="References">TorchSharp comes first.</param>
internal sealed record RelocationRequest(Cell Cell, string Assembly, string Compiled, string Given, string[] References);

/// <summary>Moves a program's symbols and call sites from the text that was compiled to the file that the user gave.</summary>
internal static class Relocator
{
    private const int LastColumnInSymbols = ushort.MaxValue - 2;

    /// <summary>Changes an assembly that another compiler has made, in place.</summary>
    public static bool Serve(RelocationRequest request)
    {
        var symbols = Path.ChangeExtension(request.Assembly, ".pdb");
        var image = new Image(File.ReadAllBytes(request.Assembly), File.ReadAllBytes(symbols));
        image = Relocate(image, Draft.Of([request.Cell]), request.Compiled, request.Given, request.References);
        File.WriteAllBytes(request.Assembly, image.Assembly);
        File.WriteAllBytes(symbols, image.Symbols);
        return true;
    }

    /// <summary>It comes after weaving, which pairs calls with statements by their true places.</summary>
    public static WovenProgram Relocate(WovenProgram woven, Draft draft, string path, string[] references) => woven with
    {
        Image = Relocate(woven.Image, draft, path, path, references),
        Sites = [.. woven.Sites.Select(site => site.File == path && site.Line > 0 && draft.OriginAt(site.Line, site.Column) is var origin
            ? site with { Line = origin.Line, Column = origin.Column }
            : site)],
    };

    private static Image Relocate(Image image, Draft draft, string compiled, string given, string[] references)
    {
        using var resolver = new Libraries(references[0], references[1..]);
        using var module = ModuleDefinition.ReadModule(new MemoryStream(image.Assembly), new ReaderParameters
        {
            AssemblyResolver = resolver,
            SymbolStream = new MemoryStream(image.Symbols),
            SymbolReaderProvider = new PortablePdbReaderProvider(),
        });
        var points = Weaver.Methods(module).SelectMany(method => method.DebugInformation.SequencePoints);
        foreach (var point in points.Where(point => point.Document.Url == compiled).ToList())
        {
            (point.Document.Url, point.Document.Hash) = (given, []);
            if (!point.IsHidden)
            {
                // From here on, only where a statement starts is of interest.
                var origin = draft.OriginAt(point.StartLine, point.StartColumn);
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
