using System.Linq.Expressions;
using Microsoft.CodeAnalysis;
using Microsoft.CodeAnalysis.CSharp.Syntax;
using Microsoft.CodeAnalysis.Operations;
using SharpCheck.Host.Weaving;

namespace SharpCheck.Host.Compiling;

/// <summary>A place in a source file. Both numbers count from 1.</summary>
internal readonly record struct Position(int Line, int Column) : IComparable<Position>
{
    public int CompareTo(Position other) => (Line, Column).CompareTo((other.Line, other.Column));
}

/// <summary>A call as the user wrote it. Only the source knows which optional arguments were left out.</summary>
/// <param name="ZeroIsDtype">Whether it is like <c>x.sum(0)</c>, where C# takes the literal for ScalarType.Byte.</param>
internal sealed record SourceCall(string Name, int ParameterCount, string File, Position Start, Position End, Position Shown, int[] Omitted, bool ZeroIsDtype);

/// <summary>Lists a file's calls in the order in which the compiler emits them.</summary>
internal static class SourceCalls
{
    public static List<SourceCall> Find(SemanticModel model)
    {
        List<SourceCall> calls = [];
        Search(model.SyntaxTree.GetRoot());
        return calls;

        void Search(SyntaxNode node)
        {
            if (model.GetOperation(node) is { Parent: null } root)
            {
                Visit(root, calls);
                // Top-level statements are one operation, whose syntax also holds the file's types.
                if (node is not CompilationUnitSyntax)
                {
                    return;
                }
            }
            foreach (var child in node.ChildNodes().Where(child => child is not GlobalStatementSyntax))
            {
                Search(child);
            }
        }
    }

    private static void Visit(IOperation operation, List<SourceCall> calls)
    {
        // The binder of a dynamic operation is made before its operands are evaluated.
        if (AsDynamic(operation) is var (name, count))
        {
            calls.Add(Describe(operation, DynamicOperation.Key(name), count));
        }
        foreach (var child in InEmittedOrder(operation))
        {
            Visit(child, calls);
        }
        switch (operation)
        {
            case IInvocationOperation call:
                calls.Add(Describe(call, call.TargetMethod, call.Arguments));
                break;
            case IObjectCreationOperation { Constructor: { } constructor } creation:
                // The constructor runs before the object initializer.
                calls.Add(Describe(creation, constructor, creation.Arguments));
                if (creation.Initializer is { } initializer)
                {
                    Visit(initializer, calls);
                }
                break;
            case IBinaryOperation { OperatorMethod: { } method }:
                calls.Add(Describe(operation, method, []));
                break;
        }
    }

    private static IEnumerable<IOperation> InEmittedOrder(IOperation operation) => operation switch
    {
        IObjectCreationOperation creation => creation.Arguments,
        // The compiler lays out the second branch of `a ? b : c` first, unless an await splits the expression.
        IConditionalOperation { Syntax: ConditionalExpressionSyntax, WhenFalse: { } otherwise } choice
            when !choice.WhenTrue.DescendantsAndSelf().Concat(otherwise.DescendantsAndSelf()).OfType<IAwaitOperation>().Any()
            => [choice.Condition, otherwise, choice.WhenTrue],
        _ => operation.ChildOperations,
    };

    /// <summary>As <see cref="DynamicOperation"/> has it.</summary>
    private static (string Name, int OperandCount)? AsDynamic(IOperation operation) => operation switch
    {
        IDynamicInvocationOperation { Operation: IDynamicMemberReferenceOperation member } call => (member.MemberName, 1 + call.Arguments.Length),
        IDynamicObjectCreationOperation creation => (".ctor", 1 + creation.Arguments.Length),
        IBinaryOperation { Type.TypeKind: TypeKind.Dynamic } binary => (OperatorName(binary.OperatorKind), 2),
        _ => null,
    };

    private static string OperatorName(BinaryOperatorKind kind) => kind switch
    {
        BinaryOperatorKind.Remainder => nameof(ExpressionType.Modulo),
        BinaryOperatorKind.Equals => nameof(ExpressionType.Equal),
        BinaryOperatorKind.NotEquals => nameof(ExpressionType.NotEqual),
        _ => kind.ToString(),
    };

    private static SourceCall Describe(IOperation call, IMethodSymbol method, IEnumerable<IArgumentOperation> arguments)
    {
        var omitted = arguments
            .Where(argument => argument.ArgumentKind == ArgumentKind.DefaultValue)
            .Select(argument => argument.Parameter!.Ordinal);
        return Describe(call, method.Name, method.Parameters.Length) with { Omitted = [.. omitted], ZeroIsDtype = TakesZeroAsDtype(arguments) };
    }

    private static SourceCall Describe(IOperation call, string called, int count)
    {
        var span = call.Syntax.GetLocation().GetLineSpan();
        var (start, end) = (ToPosition(span.StartLinePosition), ToPosition(span.EndLinePosition));
        var name = call.Syntax switch
        {
            InvocationExpressionSyntax { Expression: MemberAccessExpressionSyntax member } => member.Name.GetLocation(),
            BinaryExpressionSyntax binary => binary.OperatorToken.GetLocation(),
            _ => call.Syntax.GetLocation(),
        };
        // In a chain that spans lines, a call belongs to the line of its own name.
        var named = ToPosition(name.GetLineSpan().StartLinePosition);
        var shown = named.Line == start.Line ? start : named;
        return new(called, count, span.Path, start, end, shown, [], false);
    }

    private static bool TakesZeroAsDtype(IEnumerable<IArgumentOperation> arguments) =>
        arguments.Where(argument => argument.Parameter?.Type.Name != "Tensor").ToList() is
        [{ Syntax: ArgumentSyntax { NameColon: null, Expression: LiteralExpressionSyntax { Token.Value: 0 } }, Parameter.Type: var type }]
        && type.ToString()!.Contains("ScalarType");

    private static Position ToPosition(Microsoft.CodeAnalysis.Text.LinePosition position) =>
        new(position.Line + 1, position.Character + 1);
}
