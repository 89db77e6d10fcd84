using Microsoft.CodeAnalysis;
using Microsoft.CodeAnalysis.CSharp;
using Microsoft.CodeAnalysis.CSharp.Syntax;
using Microsoft.CodeAnalysis.Text;

namespace SharpCheck.Host.Compiling.Repairing;

/// <summary>
/// One cell, parsed as a script if it can be. A script's grammar is nearest to what people post: it mixes statements,
/// members and types, and may end in an expression. Its nodes count from <c>Span.Start</c>.
/// </summary>
internal sealed record ParsedCell(TextSpan Span, CompilationUnitSyntax Root, Diagnostic[] Errors)
{
    private static readonly CSharpParseOptions Script = ProgramCompiler.Language.WithKind(SourceCodeKind.Script);

    /// <summary>The top-level declarations and statements, without the wrapper that a statement has there.</summary>
    public IEnumerable<SyntaxNode> Items =>
        Root.Members.Select(member => member is GlobalStatementSyntax global ? global.Statement : (SyntaxNode)member);

    public static List<ParsedCell> All(Draft draft) => [.. draft.Cells().Select(span => Of(draft.Text.Substring(span.Start, span.Length), span))];

    public static ParsedCell Of(string text, TextSpan span)
    {
        var script = Parse(Script);
        return script.Errors.Length > 0 && Parse(ProgramCompiler.Language) is var plain && plain.Errors.Length < script.Errors.Length
            ? plain : script;

        ParsedCell Parse(CSharpParseOptions options)
        {
            var root = SyntaxFactory.ParseCompilationUnit(text, options: options);
            // A late `using` is moved afterwards, and a namespace is only wrong in a script.
            return new(span, root,
                [.. root.GetDiagnostics().Where(each => each is { Severity: DiagnosticSeverity.Error, Id: not ("CS1529" or "CS7021") })]);
        }
    }

    public int At(int offset) => Span.Start + offset;

    public TextSpan At(TextSpan span) => new(At(span.Start), span.Length);
}
