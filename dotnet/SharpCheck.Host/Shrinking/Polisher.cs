using System.Text.RegularExpressions;
using Microsoft.CodeAnalysis;
using Microsoft.CodeAnalysis.CSharp;
using Microsoft.CodeAnalysis.CSharp.Syntax;
using Microsoft.CodeAnalysis.Text;
using SharpCheck.Host.Compiling;
using SharpCheck.Host.Compiling.Repairing;

namespace SharpCheck.Host.Shrinking;

internal sealed record PolishRequest(string Source, string Torchsharp);

/// <summary>Makes a generated program read as a written one, and compile with no warning under <c>dotnet run</c>.</summary>
internal static class Polisher
{
    private const string UnusedUsing = "CS8019";
    private static readonly string[] MayBeNull = ["CS8600", "CS8601", "CS8602", "CS8603", "CS8604", "CS8625"];

    public static string Serve(PolishRequest request)
    {
        var model = Bind(request.Source, request.Torchsharp);
        var calls = GradMethod.Uninvoked(model).SelectMany(name => GradMethod.AsCall(name).Edits).Select(edit => new TextChange(edit.Span, edit.Text));
        model = Bind(model.SyntaxTree.GetText().WithChanges(calls.OrderBy(change => change.Span.Start)).ToString(), request.Torchsharp);
        model = Bind(new Simplifier(model).Visit(model.SyntaxTree.GetRoot()).ToFullString(), request.Torchsharp);
        var text = model.SyntaxTree.GetText();
        var changes = model.GetDiagnostics().SelectMany(diagnostic => Mend(diagnostic, text)).Distinct();
        return text.WithChanges(changes.OrderBy(change => change.Span.Start)).ToString();
    }

    private static IEnumerable<TextChange> Mend(Diagnostic diagnostic, SourceText text)
    {
        var span = diagnostic.Location.SourceSpan;
        if (diagnostic.Id == UnusedUsing)
        {
            return [new(text.Lines.GetLineFromPosition(span.Start).SpanIncludingLineBreak, "")];
        }
        return MayBeNull.Contains(diagnostic.Id) ? [new(new(span.End, 0), "!")] : [];
    }

    private static SemanticModel Bind(string source, string torchsharp)
    {
        var program = CSharpSyntaxTree.ParseText(source, ProgramCompiler.Language);
        var compilation = ProgramCompiler.Prepare(program, [torchsharp]);
        return compilation.WithOptions(compilation.Options.WithNullableContextOptions(NullableContextOptions.Enable)).GetSemanticModel(program);
    }

    /// <summary>Takes each plainer spelling with which an expression still binds to the same member.</summary>
    private sealed class Simplifier(SemanticModel model) : CSharpSyntaxRewriter
    {
        public override SyntaxNode? VisitInvocationExpression(InvocationExpressionSyntax node) =>
            WithPlainArguments(node, base.VisitInvocationExpression(node));

        public override SyntaxNode? VisitObjectCreationExpression(ObjectCreationExpressionSyntax node) =>
            WithPlainArguments(node, base.VisitObjectCreationExpression(node));

        public override SyntaxNode? VisitElementAccessExpression(ElementAccessExpressionSyntax node) =>
            WithPlainArguments(node, base.VisitElementAccessExpression(node));

        public override SyntaxNode? VisitMemberAccessExpression(MemberAccessExpressionSyntax node) =>
            node.Expression is ThisExpressionSyntax
            && model.LookupSymbols(node.SpanStart, name: node.Name.Identifier.ValueText).All(symbol => symbol.Kind is not (SymbolKind.Local or SymbolKind.Parameter))
                ? node.Name.WithTriviaFrom(node)
                : base.VisitMemberAccessExpression(node);

        private SyntaxNode? WithPlainArguments(ExpressionSyntax original, SyntaxNode? rewritten)
        {
            if (model.GetSymbolInfo(original).Symbol is not { } member || rewritten is not ExpressionSyntax best)
            {
                return rewritten;
            }
            for (var at = (ListOf(best)?.Arguments.Count ?? 0) - 1; at >= 0; at--)
            {
                var list = ListOf(best)!;
                best = Plainer(list.Arguments, at)
                    .Select(arguments => best.ReplaceNode(list, list.WithArguments(arguments)))
                    .FirstOrDefault(candidate => BindsTo(member, candidate, original.SpanStart)) ?? best;
            }
            return best;
        }

        private bool BindsTo(ISymbol member, ExpressionSyntax candidate, int position) =>
            Signature(model.GetSpeculativeSymbolInfo(position, candidate, SpeculativeBindingOption.BindAsExpression).Symbol) == Signature(member);

        /// <summary>Many members also take their sizes as <c>int</c>, and mean the same. In <c>tensor(1)</c> it is the dtype.</summary>
        private static string? Signature(ISymbol? member) => member is null or { Name: "tensor" or "ToTensor" or "as_tensor" }
            ? member?.ToDisplayString()
            : Regex.Replace(member.ToDisplayString(), @"\bint(?=[,)[])", "long");

        private static BaseArgumentListSyntax? ListOf(ExpressionSyntax call) =>
            call.ChildNodes().OfType<BaseArgumentListSyntax>().FirstOrDefault();

        private static IEnumerable<SeparatedSyntaxList<ArgumentSyntax>> Plainer(SeparatedSyntaxList<ArgumentSyntax> arguments, int at)
        {
            var argument = arguments[at];
            var items = argument.Expression switch
            {
                ArrayCreationExpressionSyntax array => array.Initializer?.Expressions,
                ImplicitArrayCreationExpressionSyntax array => array.Initializer.Expressions,
                _ => null,
            };
            if (items is { } found && !found.Any(item => item is InitializerExpressionSyntax))
            {
                var listed = string.Join(", ", found);
                if (at == arguments.Count - 1 && argument.NameColon is null)
                {
                    var all = arguments.SkipLast(1).Select(each => each.ToString()).Append(listed).Where(each => each.Length > 0);
                    yield return SyntaxFactory.ParseArgumentList($"({string.Join(", ", all)})").Arguments;
                }
                yield return arguments.Replace(argument, argument.WithExpression(SyntaxFactory.ParseExpression($"[{listed}]")));
            }
            var longs = argument.DescendantTokens(node => node is not BaseArgumentListSyntax).Where(token => token.Value is long).ToList();
            if (longs.Count > 0)
            {
                yield return arguments.Replace(
                    argument, argument.ReplaceTokens(longs, (token, _) => SyntaxFactory.ParseToken(token.ValueText).WithTriviaFrom(token)));
            }
        }
    }
}
