using System.Text.RegularExpressions;
using Microsoft.CodeAnalysis;
using Microsoft.CodeAnalysis.CSharp;
using Microsoft.CodeAnalysis.CSharp.Syntax;

namespace SharpCheck.Host.Compiling.Repairing;

/// <summary>How statements and cells end: a trailing expression, a lost semicolon, a brace too many.</summary>
internal static partial class Endings
{
    private const string Shown = "printed the value of the last expression, as a notebook does";

    public static IEnumerable<Fix> Mend(Draft draft, ParsedCell cell, PasteForm form)
    {
        if (cell.Errors.Length == 0
            && cell.Items.LastOrDefault() is ExpressionStatementSyntax { SemicolonToken.IsMissing: true, Expression: var last })
        {
            var span = cell.At(last.Span);
            yield return CanStandAlone(last)
                ? new("ended the last expression with `;`", span.Start, Edit.Insert(span.End, ";"))
                : new(Shown, span.Start, Edit.Insert(span.Start, "Console.WriteLine("), Edit.Insert(span.End, ");"));
        }
        // In a source file a lost semicolon is a plain mistake, and in a message it is how people write.
        if (form is PasteForm.Prose && cell.Errors.FirstOrDefault() is { Id: "CS1002" or "CS1003" } error
            && LineEndBefore(draft, cell, error.Location.SourceSpan.Start) is { } end
            && ParsedCell.Of(draft.Text[cell.Span.Start..end] + ";" + draft.Text[end..cell.Span.End], cell.Span).Errors.Length < cell.Errors.Length)
        {
            yield return new("added a missing `;`", end, Edit.Insert(end, ";"));
        }
        if (cell.Errors is [{ Id: "CS1022" or "CS7017" } stray, ..] && cell.At(stray.Location.SourceSpan.Start) is var brace
            && OnlyClosingBraces().IsMatch(draft.Text.AsSpan(brace, cell.Span.End - brace))
            && SyntaxFactory.ParseTokens(draft.Text).Sum(token => token.Text switch { "{" => 1, "}" => -1, _ => 0 }) < 0)
        {
            yield return new("removed a `}` that closes nothing", brace, Edit.Remove(new(brace, 1)));
        }
    }

    /// <summary>Whether a trailing call has a value is only known once the rest compiles.</summary>
    public static IEnumerable<Fix> ShowValues(Trial trial) =>
        from cell in trial.Root.Members.OfType<GlobalStatementSyntax>().GroupBy(global => trial.Draft[global.SpanStart].Cell)
        let statement = cell.Last().Statement as ExpressionStatementSyntax
        where statement is { Expression: not AssignmentExpressionSyntax }
            && trial.Draft[statement.SemicolonToken.SpanStart].Added && !trial.Draft[statement.SemicolonToken.SpanStart - 1].Added
            && trial.TypeOf(statement.Expression) is { SpecialType: not SpecialType.System_Void, IsRefLikeType: false, TypeKind: not TypeKind.Error }
        select new Fix(
            Shown, statement.SpanStart, Edit.Insert(statement.SpanStart, "Console.WriteLine("), Edit.Insert(statement.Expression.Span.End, ")"));

    /// <summary>The compiler's errors, or else the places where the author has written `...` for code.</summary>
    public static IEnumerable<CompilerError> Errors(Draft draft, ParsedCell cell)
    {
        var gaps = cell.Errors
            .Select(error => draft.Source.Lines.GetLineFromPosition(cell.At(error.Location.SourceSpan.Start)))
            .Distinct()
            .Select(line => (line.Start, Gap: Ellipsis().Match(line.ToString())))
            .Where(line => line.Gap.Success)
            .Select(line =>
                draft.Error("", line.Start + line.Gap.Index, "`...` stands for code that was left out. Put that code in, or delete the dots."))
            .ToList();
        return gaps.Count > 0 ? gaps
            : cell.Errors.Select(error => draft.Error(error.Id, cell.At(error.Location.SourceSpan.Start), error.GetMessage()));
    }

    private static bool CanStandAlone(ExpressionSyntax expression) => expression
        is InvocationExpressionSyntax or AssignmentExpressionSyntax or AwaitExpressionSyntax or PostfixUnaryExpressionSyntax
        or ConditionalAccessExpressionSyntax { WhenNotNull: InvocationExpressionSyntax };

    private static int? LineEndBefore(Draft draft, ParsedCell cell, int offset)
    {
        var token = cell.Root.FindToken(Math.Max(offset - 1, 0));
        token = token.Span.End > offset ? token.GetPreviousToken() : token;
        var end = cell.At(token.Span.End);
        return token.Span.Length > 0 && draft.Text[end..draft.Source.Lines.GetLineFromPosition(end).End].TrimStart() is "" or ['/', '/', ..]
            ? end : null;
    }

    [GeneratedRegex(@"\A[}\s]+\z")]
    private static partial Regex OnlyClosingBraces();

    [GeneratedRegex(@"(?<!""[^""]{0,80})\.\.\.")]
    private static partial Regex Ellipsis();
}
