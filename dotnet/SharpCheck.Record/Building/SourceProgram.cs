using Microsoft.CodeAnalysis.CSharp;
using SharpCheck.Host;
using SharpCheck.Host.Compiling;
using SharpCheck.Host.Compiling.Repairing;
using SharpCheck.Host.Serving;

namespace SharpCheck.Record.Building;

/// <summary>Builds one file. The SDK does so if it names packages, and otherwise it gets this tool's TorchSharp.</summary>
internal static class SourceProgram
{
    private const int MostErrors = 20;

    public static BuiltProgram Build(string path, string folder)
    {
        var text = File.ReadAllText(path);
        if (text.Contains('\0'))
        {
            throw new RefusalException($"{path} is not text (it has a zero byte). Save it as UTF-8.");
        }
        var syntax = CSharpSyntaxTree.ParseText(text, ProgramCompiler.Language).GetRoot();
        if (syntax.DescendantTokens().FirstOrDefault(token => token.Text.Contains('\uFFFD')) is { RawKind: not 0 } garbled)
        {
            var line = garbled.GetLocation().GetLineSpan().StartLinePosition.Line + 1;
            throw new RefusalException($"{path}({line}): this line has a byte that is not UTF-8, outside a comment. Save the file as UTF-8.");
        }
        if (syntax.ContainsDirective((int)SyntaxKind.IgnoredDirectiveTrivia))
        {
            return AssemblyProgram.Build(path, ProjectBuilder.AssemblyOf(path), folder);
        }
        var torchSharp = Path.Combine(HostFiles.Folder, "TorchSharp.dll");
        string[] references = [Path.Combine(HostFiles.Folder, "TorchVision.dll")];
        var built = SourceBuilder.Serve(new(new(PasteForm.File, [new(text + "\n", [[0, 1, 1]], false)]), path, torchSharp, references, true, folder));
        if (built.Errors.Count > 0)
        {
            var errors = built.Errors.Take(MostErrors).Select(error => $"{path}({error.Line},{error.Column}): error {error.Code}: {error.Message}");
            throw new RefusalException($"{path} does not compile.\n{string.Join('\n', errors)}");
        }
        var natives = NativeLibraries.Of(HostFiles.Folder);
        return new(path, torchSharp, natives, new Dictionary<string, string> { [path] = text })
        {
            References = references,
            Preloaded = natives.FindAll(each => Path.GetFileNameWithoutExtension(each) == "libSkiaSharp"),
            Repairs = [.. built.Repairs.DistinctBy(repair => repair.Message)],
        };
    }
}
