using SharpCheck.Host.Compiling.Repairing;
using SharpCheck.Host.Weaving;

namespace SharpCheck.Host.Compiling;

internal sealed record SourceRequest(Paste Paste, string Path, string Torchsharp, string[] References, bool Tapped, string Folder, GivenFile[]? Files = null);

internal sealed record SourceAnswer(IReadOnlyList<CompilerError> Errors, IReadOnlyList<Repair> Repairs, string Text, IEnumerable<int> Lines);

/// <summary>Compiles and weaves one file into a folder that a worker can run. What does not compile is repaired first.</summary>
internal static class SourceBuilder
{
    public static SourceAnswer Serve(SourceRequest request)
    {
        string[] references = [request.Torchsharp, HostFiles.SharpCheck, .. request.References];
        var (draft, compiled) = Repairer.Compile(request.Paste, request.Path, references);
        if (compiled.Image is not null)
        {
            var woven = Weaver.Weave(compiled, request.Torchsharp, request.References, request.Tapped);
            (draft.IsAsGiven() ? woven : Relocator.Relocate(woven, draft, request.Files ?? [new(request.Path, 0)], references)).Save(request.Folder);
        }
        return new(compiled.Errors, draft.Repairs, draft.Text, draft.GivenLines());
    }
}
