using Microsoft.CodeAnalysis;
using Microsoft.CodeAnalysis.CSharp;
using Microsoft.CodeAnalysis.CSharp.Syntax;

namespace SharpCheck.Host.Compiling.Repairing;

/// <summary>In a script, a static method may be an extension, and classes see it and the constants. Among statements they do not.</summary>
internal static class ScriptMembers
{
    private const string Owner = "ScriptMembers";
    private const string Using = $"using static {Owner};\n";

    public static IEnumerable<Fix> Mend(Trial trial)
    {
        var draft = trial.Draft;
        var wanted = trial.Names("CS8801").Select(name => name.Identifier.Text).ToHashSet();
        foreach (var statement in draft.Root.Members.OfType<GlobalStatementSyntax>().Select(global => global.Statement))
        {
            var name = statement switch
            {
                LocalFunctionStatementSyntax function when function.Modifiers.Any(SyntaxKind.StaticKeyword)
                    && (wanted.Contains(function.Identifier.Text) || function.ParameterList.Parameters.Any(each => each.Modifiers.Any(SyntaxKind.ThisKeyword))) => function.Identifier.Text,
                LocalDeclarationStatementSyntax { IsConst: true } constants => constants.Declaration.Variables.Select(each => each.Identifier.Text).FirstOrDefault(wanted.Contains),
                _ => null,
            };
            if (name is not null)
            {
                Edit[] import = draft.Text.Contains(Using, StringComparison.Ordinal) ? [] : [Edit.Insert(Layout.WhereUsingsGo(draft), Using)];
                yield return new(
                    $"put `{name}` into a class, as a script does", statement.SpanStart,
                    [.. import, Edit.Insert(statement.SpanStart, $"static partial class {Owner} {{ public "), Edit.Insert(statement.Span.End, " }")]);
            }
        }
    }
}
