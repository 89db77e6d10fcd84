using Microsoft.CodeAnalysis;
using Microsoft.CodeAnalysis.CSharp;

namespace SharpCheck.Host.Compiling.Repairing;

/// <summary>The compiler's time grows steeply with nesting, so what is far beyond any real program is refused unread.</summary>
internal static class Limits
{
    private const int DeepestNesting = 200;
    private const int DeepestSyntax = 5000;

    public static CompilerError? Exceeded(Draft draft)
    {
        var depth = 0;
        foreach (var token in SyntaxFactory.ParseTokens(draft.Text, options: ProgramCompiler.Language))
        {
            depth = Math.Max(depth + token.Text switch { "(" or "[" or "{" => 1, ")" or "]" or "}" => -1, _ => 0 }, 0);
            if (depth > DeepestNesting)
            {
                return draft.Error("", token.SpanStart, $"brackets are nested more than {DeepestNesting} deep here. Split the expression.");
            }
        }
        // Chains of operators, of calls and of `else if` nest without brackets.
        Stack<(SyntaxNode Node, int Depth)> open = new([(draft.Root, 0)]);
        while (open.TryPop(out var outer))
        {
            if (outer.Depth > DeepestSyntax)
            {
                return draft.Error("", outer.Node.SpanStart, $"operators or statements are nested more than {DeepestSyntax} deep here. Split them.");
            }
            outer.Node.ChildNodes().ToList().ForEach(inner => open.Push((inner, outer.Depth + 1)));
        }
        return null;
    }
}
