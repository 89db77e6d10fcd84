using Microsoft.CodeAnalysis;
using Microsoft.CodeAnalysis.CSharp;

namespace SharpCheck.Host.Compiling.Repairing;

/// <summary>The compiler's time grows steeply with nesting, so what is far beyond any real program is refused unread.</summary>
internal static class Limits
{
    private const int DeepestInterpolation = 10;
    private const int DeepestBrackets = 200;
    private const int MostConditionals = 200;
    private const int DeepestSyntax = 5000;

    /// <summary>Each check makes the next one safe: the first needs no lexer, and the second no parser.</summary>
    public static CompilerError? Exceeded(Draft draft) => InCharacters(draft) ?? InTokens(draft) ?? InSyntax(draft);

    private static CompilerError? InCharacters(Draft draft)
    {
        // The depth of braces at which each enclosing interpolated string began.
        Stack<int> strings = [];
        var (text, braces) = (draft.Text, 0);
        for (var at = 0; at + 1 < text.Length; at++)
        {
            braces += text[at] switch { '{' => 1, '}' => -1, _ => 0 };
            var opens = text[at] == '$' && text[at + 1] is '"' or '@';
            while (strings.TryPeek(out var outer) && (text[at] == ';' || outer > braces || (opens && outer == braces)))
            {
                strings.Pop();
            }
            if (opens)
            {
                strings.Push(braces);
            }
            if (strings.Count > DeepestInterpolation)
            {
                return TooDeep(draft, at, "interpolated strings", DeepestInterpolation);
            }
        }
        return null;
    }

    private static CompilerError? InTokens(Draft draft)
    {
        var (brackets, conditionals) = (0, 0);
        foreach (var token in SyntaxFactory.ParseTokens(draft.Text, options: ProgramCompiler.Language))
        {
            brackets = Math.Max(brackets + token.Text switch { "(" or "[" or "{" => 1, ")" or "]" or "}" => -1, _ => 0 }, 0);
            conditionals = token.Text switch { "?" => conditionals + 1, ";" or "," or "{" or "}" => 0, _ => conditionals };
            if (brackets > DeepestBrackets)
            {
                return TooDeep(draft, token.SpanStart, "brackets", DeepestBrackets);
            }
            if (conditionals > MostConditionals)
            {
                return TooDeep(draft, token.SpanStart, "`?` operators", MostConditionals);
            }
        }
        return null;
    }

    /// <summary>Chains of operators, of calls and of <c>else if</c> nest without brackets.</summary>
    private static CompilerError? InSyntax(Draft draft)
    {
        Stack<(SyntaxNode Node, int Depth)> open = new([(draft.Root, 0)]);
        while (open.TryPop(out var outer))
        {
            if (outer.Depth > DeepestSyntax)
            {
                return TooDeep(draft, outer.Node.SpanStart, "operators or statements", DeepestSyntax);
            }
            foreach (var inner in outer.Node.ChildNodes())
            {
                open.Push((inner, outer.Depth + 1));
            }
        }
        return null;
    }

    private static CompilerError TooDeep(Draft draft, int at, string what, int most) =>
        draft.Error("", at, $"{what} are nested more than {most} deep here. Split them.");
}
