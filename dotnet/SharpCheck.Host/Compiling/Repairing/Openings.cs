using Microsoft.CodeAnalysis;
using Microsoft.CodeAnalysis.CSharp.Syntax;

namespace SharpCheck.Host.Compiling.Repairing;

/// <param name="Uses">C# statements, each of which uses one name as the F# does.</param>
internal sealed record OpeningsRequest(string[] Uses, string[] References);

/// <summary>Tells F# what to open, by the rules that choose C#'s usings.</summary>
internal static class Openings
{
    public static List<string?> Serve(OpeningsRequest request)
    {
        var trial = new Trial(Draft.Of([new(string.Join('\n', request.Uses) + "\n", [], false)]), PasteForm.File, request.References);
        return
        [
            .. from use in trial.Draft.Source.Lines.Take(request.Uses.Length)
               let name = trial.Root.DescendantNodes(use.Span).OfType<IdentifierNameSyntax>()
                   .FirstOrDefault(each => use.Span.Contains(each.Span) && each.Identifier.Text != "_")
               let provider = name is null ? null : Usings.Provider(trial, name)
               select provider is ITypeSymbol ? $"type {provider}" : provider?.ToString(),
        ];
    }
}
