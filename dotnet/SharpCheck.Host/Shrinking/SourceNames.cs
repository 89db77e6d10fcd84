using Microsoft.CodeAnalysis;
using Microsoft.CodeAnalysis.CSharp;
using Microsoft.CodeAnalysis.CSharp.Syntax;

namespace SharpCheck.Host.Shrinking;

/// <summary>What the result of a call is assigned to.</summary>
internal sealed record Naming(int Line, int Column, string Member, string?[] Names);

internal sealed record Lines(int First, int Last);

/// <summary>Reads from the syntax alone, so that it also works on a paste that needed repairs.</summary>
internal static class SourceNames
{
    public static object Serve(string source)
    {
        var nodes = CSharpSyntaxTree.ParseText(source).GetRoot().DescendantNodes().ToList();
        return new { Names = nodes.SelectMany(Namings).ToList(), Scopes = nodes.SelectMany(DisposeScopes).ToList() };
    }

    private static IEnumerable<Naming> Namings(SyntaxNode node) => node switch
    {
        VariableDeclaratorSyntax { Initializer.Value: var value } variable => Of(value, [variable.Identifier.ValueText]),
        PropertyDeclarationSyntax { Initializer.Value: var value } property => Of(value, [property.Identifier.ValueText]),
        AssignmentExpressionSyntax { Right: TupleExpressionSyntax values } assignment =>
            values.Arguments.Zip(Names(assignment.Left)).SelectMany(pair => Of(pair.First.Expression, [pair.Second])),
        AssignmentExpressionSyntax assignment when assignment.IsKind(SyntaxKind.SimpleAssignmentExpression) =>
            Of(assignment.Right, Names(assignment.Left)),
        _ => [],
    };

    private static string?[] Names(SyntaxNode target) => target switch
    {
        IdentifierNameSyntax { Identifier.ValueText: not "_" and var name } => [name],
        MemberAccessExpressionSyntax { Expression: ThisExpressionSyntax } member => Names(member.Name),
        SingleVariableDesignationSyntax single => [single.Identifier.ValueText],
        DeclarationExpressionSyntax declaration => Names(declaration.Designation),
        ParenthesizedVariableDesignationSyntax parts => [.. parts.Variables.SelectMany(Names)],
        TupleExpressionSyntax parts => [.. parts.Arguments.SelectMany(part => Names(part.Expression))],
        _ => [null],
    };

    private static IEnumerable<Naming> Of(ExpressionSyntax value, string?[] names)
    {
        var statement = value.FirstAncestorOrSelf<SyntaxNode>(node => node is StatementSyntax or MemberDeclarationSyntax) ?? value;
        // A property or an indexer has the place of its statement.
        var (line, start) = StartOf(statement.GetLocation());
        return value switch
        {
            ParenthesizedExpressionSyntax inner => Of(inner.Expression, names),
            CastExpressionSyntax cast => Of(cast.Expression, names),
            PostfixUnaryExpressionSyntax forgiven => Of(forgiven.Operand, names),
            ConditionalExpressionSyntax choice => Of(choice.WhenTrue, names).Concat(Of(choice.WhenFalse, names)),
            InvocationExpressionSyntax { Expression: SimpleNameSyntax name } => [At(name.GetLocation(), name.Identifier.ValueText)],
            InvocationExpressionSyntax { Expression: MemberAccessExpressionSyntax member } =>
                [At(member.Name.GetLocation(), member.Name.Identifier.ValueText), .. NewObject(member.Expression)],
            BinaryExpressionSyntax binary => [At(binary.OperatorToken.GetLocation(), binary.OperatorToken.Text)],
            BaseObjectCreationExpressionSyntax => [At(value.GetLocation(), ".ctor")],
            MemberAccessExpressionSyntax member => [new(line, start, $"get_{member.Name.Identifier.ValueText}", names)],
            ElementAccessExpressionSyntax => [new(line, start, "get_TensorItems", names)],
            _ => [],
        };

        // As SourceCalls places a call: in a chain that spans lines, at its own name.
        Naming At(Location name, string member)
        {
            var (whole, named) = (StartOf(value.GetLocation()), StartOf(name));
            var (row, column) = named.Line == whole.Line ? whole : named;
            return new(row, column, member, names);
        }

        // In `var model = new Net().to(gpu)`, the name is also the new object's.
        IEnumerable<Naming> NewObject(ExpressionSyntax receiver) =>
            receiver is ObjectCreationExpressionSyntax ? Of(receiver, names).Select(each => each with { Member = "new" }) : [];
    }

    private static IEnumerable<Lines> DisposeScopes(SyntaxNode node)
    {
        (SyntaxNode? Resource, SyntaxNode? Extent) scope = node switch
        {
            UsingStatementSyntax block => ((SyntaxNode?)block.Declaration ?? block.Expression, block),
            LocalDeclarationStatementSyntax local when local.UsingKeyword != default =>
                (local.Declaration, local.Parent is GlobalStatementSyntax global ? global.Parent : local.Parent),
            _ => (null, null),
        };
        return scope.Extent is { } extent && scope.Resource?.DescendantTokens().Any(token => token.Text == "NewDisposeScope") == true
            ? [new(StartOf(node.GetLocation()).Line, extent.GetLocation().GetLineSpan().EndLinePosition.Line + 1)]
            : [];
    }

    private static (int Line, int Column) StartOf(Location location)
    {
        var start = location.GetLineSpan().StartLinePosition;
        return (start.Line + 1, start.Character + 1);
    }
}
