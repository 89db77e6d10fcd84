using Microsoft.CodeAnalysis;
using Microsoft.CodeAnalysis.CSharp.Syntax;

namespace SharpCheck.Host.Compiling.Repairing;

/// <summary>Stands in for what a notebook or a script host provides.</summary>
internal static class Notebooks
{
    public static IEnumerable<Fix> Mend(Trial trial)
    {
        foreach (var name in trial.Form is PasteForm.File ? [] : trial.Names("CS0103", "CS1061"))
        {
            var statement = name.FirstAncestorOrSelf<ExpressionStatementSyntax>();
            var call = Trial.CallOf(name);
            var (word, at) = (name.Identifier.Text, name.SpanStart);
            if (word == "display" && call is { ArgumentList.Arguments.Count: 1, Expression: IdentifierNameSyntax })
            {
                yield return new("replaced `display` with `Console.WriteLine`", at, new Edit(name.Span, "Console.WriteLine"));
            }
            else if (word is "Display" or "Dump" && call is { ArgumentList.Arguments.Count: 0, Expression: MemberAccessExpressionSyntax access }
                && call.Parent == statement)
            {
                yield return new(
                    $"replaced `{word}` with `Console.WriteLine`", at,
                    Edit.Insert(call.SpanStart, "Console.WriteLine("),
                        new(new(access.Expression.Span.End, call.Span.End - access.Expression.Span.End), ")"));
            }
            else if (word == "Formatter" && statement is { Parent: GlobalStatementSyntax } && statement.SpanStart == at)
            {
                yield return new("removed a setting of the notebook's `Formatter`", at, Edit.Remove(statement.Span));
            }
            else if (word == "Args" && Trial.Whole(name) == name && trial.Form is PasteForm.Script)
            {
                yield return new("replaced `Args` with `args`", at, new Edit(name.Span, "args"));
            }
        }
    }
}
