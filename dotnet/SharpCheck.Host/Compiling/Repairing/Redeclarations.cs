using Microsoft.CodeAnalysis;
using Microsoft.CodeAnalysis.CSharp;
using Microsoft.CodeAnalysis.CSharp.Syntax;

namespace SharpCheck.Host.Compiling.Repairing;

/// <summary>A later cell may declare a name again, and hides the earlier one from there on. In one file it needs a new name.</summary>
internal static class Redeclarations
{
    public static IEnumerable<Fix> Rename(Draft draft)
    {
        var tokens = draft.Root.DescendantTokens().Where(token => token.IsKind(SyntaxKind.IdentifierToken)).ToLookup(token => token.Text);
        var declarations = draft.Root.Members.SelectMany(Declared).GroupBy(token => (token.Text, IsType: token.Parent is BaseTypeDeclarationSyntax));
        foreach (var declared in declarations)
        {
            var firsts = declared.DistinctBy(token => draft[token.SpanStart].Cell).ToList();
            var names = FreeNames(declared.Key.Text, tokens).Take(firsts.Count).ToList();
            foreach (var (index, again) in firsts.Index().Skip(1))
            {
                var (from, to) = (draft[again.SpanStart].Cell, index + 1 < firsts.Count ? draft[firsts[index + 1].SpanStart].Cell : int.MaxValue);
                var uses = tokens[again.Text].Where(token => draft[token.SpanStart].Cell is var cell && cell >= from && cell < to
                    && (declared.Key.IsType || token.Parent!.FirstAncestorOrSelf<GlobalStatementSyntax>() is not null));
                yield return Renaming(again, uses, names[index - 1], "is declared again");
            }
        }
    }

    /// <summary>A script's variables are fields, which a loop or a block may hide.</summary>
    public static IEnumerable<Fix> Unhide(Trial trial)
    {
        var tokens = trial.Root.DescendantTokens().Where(token => token.IsKind(SyntaxKind.IdentifierToken)).ToLookup(token => token.Text);
        foreach (var (_, node) in trial.Form is PasteForm.File ? [] : trial.Errors("CS0136"))
        {
            if (trial.Model.GetDeclaredSymbol(node) is { } inner
                && tokens[inner.Name].FirstOrDefault(token => token.Parent == node) is { Span.Length: > 0 } declaration)
            {
                var uses = tokens[inner.Name].Where(token =>
                    token == declaration || trial.Meanings(token.Parent!).Contains(inner, SymbolEqualityComparer.Default));
                yield return Renaming(declaration, uses, FreeNames(inner.Name, tokens).First(), "hides another");
            }
        }
    }

    private static Fix Renaming(SyntaxToken declaration, IEnumerable<SyntaxToken> uses, string name, string reason) => new(
        $"renamed `{declaration}`, which {reason}, to `{name}`",
        declaration.SpanStart,
        [.. uses.Where(IsFree).Select(token => new Edit(token.Span, Spelled(token, name)))]);

    /// <summary>Whether the name is looked up in the scope, unlike that of a member, a parameter or a named argument.</summary>
    private static bool IsFree(SyntaxToken token) => token.Parent switch
    {
        SimpleNameSyntax name => Trial.Whole(name) == name && name.Parent is not (NameColonSyntax or NameEqualsSyntax) && !IsParameter(name)
            && !(name.Parent is AssignmentExpressionSyntax { Parent: InitializerExpressionSyntax } assignment && assignment.Left == name),
        var other => other is not (ParameterSyntax or TupleElementSyntax),
    };

    private static bool IsParameter(SimpleNameSyntax name) => name.Ancestors().SelectMany(outer => outer switch
    {
        LocalFunctionStatementSyntax function => function.ParameterList.Parameters,
        ParenthesizedLambdaExpressionSyntax lambda => lambda.ParameterList.Parameters,
        SimpleLambdaExpressionSyntax lambda => [lambda.Parameter],
        _ => Enumerable.Empty<ParameterSyntax>(),
    }).Any(parameter => parameter.Identifier.Text == name.Identifier.Text);

    /// <summary>What <c>nameof</c> gives, and the member that <c>new { x }</c> makes, stay as they were.</summary>
    private static string Spelled(SyntaxToken token, string name) =>
        token.Parent!.Parent is AnonymousObjectMemberDeclaratorSyntax { NameEquals: null } ? $"{token} = {name}"
        : token.Parent.Parent?.Parent?.Parent is InvocationExpressionSyntax { Expression: IdentifierNameSyntax { Identifier.Text: "nameof" } } ? token.Text
        : name;

    private static IEnumerable<string> FreeNames(string name, ILookup<string, SyntaxToken> taken) =>
        Enumerable.Range(2, int.MaxValue - 2).Select(number => $"{name}_{number}").Where(each => !taken.Contains(each));

    private static IEnumerable<SyntaxToken> Declared(MemberDeclarationSyntax member) => member switch
    {
        BaseTypeDeclarationSyntax type when !type.Modifiers.Any(SyntaxKind.PartialKeyword) => [type.Identifier],
        GlobalStatementSyntax { Statement: LocalFunctionStatementSyntax function } => [function.Identifier],
        GlobalStatementSyntax { Statement: LocalDeclarationStatementSyntax or ExpressionStatementSyntax } global => global
            .DescendantNodes(node => node is not AnonymousFunctionExpressionSyntax)
            .Select(node => node switch
            {
                VariableDeclaratorSyntax each => each.Identifier,
                SingleVariableDesignationSyntax each =>
                each.Identifier,
                _ => default
            })
            .Where(token => token.Span.Length > 0),
        _ => [],
    };
}
