using Microsoft.CodeAnalysis;
using Microsoft.CodeAnalysis.CSharp;
using Microsoft.CodeAnalysis.CSharp.Syntax;

namespace SharpCheck.Host.Compiling.Repairing;

/// <summary>A draft, and what the compiler makes of it.</summary>
internal sealed class Trial
{
    private readonly List<Diagnostic> diagnostics;

    public Trial(Draft draft, PasteForm form, IEnumerable<string> references)
    {
        var tree = draft.Root.SyntaxTree;
        (Draft, Form, Compilation) = (draft, form, ProgramCompiler.Prepare(tree, references));
        Model = Compilation.GetSemanticModel(tree);
        diagnostics = [.. Compilation.GetDiagnostics().Where(each => each.Location.SourceTree == tree)
            .OrderBy(each => each.Location.SourceSpan.Start)];
    }

    public Draft Draft { get; }

    public PasteForm Form { get; }

    public CSharpCompilation Compilation { get; }

    public SemanticModel Model { get; }

    public CompilationUnitSyntax Root => Draft.Root;

    public static bool IsTorchSharps(ISymbol? symbol) => symbol?.ContainingAssembly?.Name is "TorchSharp" or "TorchVision";

    /// <summary>The name with what it is called on, if anything.</summary>
    public static ExpressionSyntax Whole(SimpleNameSyntax name) => name.Parent switch
    {
        MemberAccessExpressionSyntax access when access.Name == name => access,
        MemberBindingExpressionSyntax binding => binding,
        QualifiedNameSyntax qualified when qualified.Right == name => qualified,
        _ => name,
    };

    public static InvocationExpressionSyntax? CallOf(SimpleNameSyntax name) =>
        Whole(name) is var whole && whole.Parent is InvocationExpressionSyntax call && call.Expression == whole ? call : null;

    public static SimpleNameSyntax? LastName(SyntaxNode? node) => node switch
    {
        MemberAccessExpressionSyntax access => access.Name,
        MemberBindingExpressionSyntax binding => binding.Name,
        QualifiedNameSyntax qualified => qualified.Right,
        _ => node as SimpleNameSyntax,
    };

    /// <summary>The nodes at which the compiler reports one of these codes.</summary>
    public IEnumerable<(string Code, SyntaxNode Node)> Errors(params string[] codes) => diagnostics
        .Where(each => codes.Contains(each.Id))
        .Select(each => (each.Id, Root.FindNode(each.Location.SourceSpan, getInnermostNodeForTie: true)))
        .Distinct();

    /// <summary>Likewise, where the code is about a name.</summary>
    public IEnumerable<SimpleNameSyntax> Names(params string[] codes) =>
        Errors(codes).Select(error => LastName(error.Node)).OfType<SimpleNameSyntax>().Distinct();

    public ITypeSymbol? TypeOf(ExpressionSyntax expression) => Model.GetTypeInfo(expression).Type;

    /// <summary>What a node means, or might mean.</summary>
    public IEnumerable<ISymbol> Meanings(SyntaxNode node) => Model.GetSymbolInfo(node) switch
    {
        { Symbol: { } symbol } => [symbol],
        var info => info.CandidateSymbols,
    };

    /// <summary>The type, or the class, of which the name is used as a member.</summary>
    public ITypeSymbol? OwnerOf(SimpleNameSyntax name) => Whole(name) switch
    {
        MemberAccessExpressionSyntax access => TypeOf(access.Expression),
        MemberBindingExpressionSyntax binding => binding.Ancestors().OfType<ConditionalAccessExpressionSyntax>()
            .Where(access => access.WhenNotNull.Span.Contains(binding.Span)).Select(access => TypeOf(access.Expression)).FirstOrDefault(),
        QualifiedNameSyntax qualified => Meanings(qualified.Left).FirstOrDefault() as ITypeSymbol,
        _ => null,
    };

    /// <summary>Whether this text would resolve, if it stood in the node's place.</summary>
    public bool WouldBind(SyntaxNode node, string expression) =>
        Model.GetSpeculativeSymbolInfo(node.SpanStart, SyntaxFactory.ParseExpression(expression), SpeculativeBindingOption.BindAsExpression)
            .Symbol is not null;
}
