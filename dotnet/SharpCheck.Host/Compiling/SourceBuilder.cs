using SharpCheck.Host.Weaving;

namespace SharpCheck.Host.Compiling;

internal sealed record SourceRequest(string Source, string Path, string Torchsharp, string[] References, bool Tapped, string Folder);

/// <summary>Compiles and weaves one file into a folder that a worker can run.</summary>
internal static class SourceBuilder
{
    public static object Serve(SourceRequest request)
    {
        var compiled = ProgramCompiler.Compile(request.Source, request.Path, [request.Torchsharp, HostFiles.SharpCheck, .. request.References]);
        if (compiled.Image is not null)
        {
            Weaver.Weave(compiled, request.Torchsharp, request.References, request.Tapped).Save(request.Folder);
        }
        return new { compiled.Errors };
    }
}
