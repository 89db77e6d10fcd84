using Microsoft.CodeAnalysis;
using Microsoft.CodeAnalysis.Operations;

namespace SharpCheck.Host.Compiling;

/// <summary>
/// Recognises a tensor that the source takes from a module's <c>state_dict()</c>. TorchSharp hands out the parameter
/// itself there and PyTorch a detached alias, so only the source can tell which of the two a later call means.
/// </summary>
internal static class SavedEntries
{
    private const int Depth = 8;

    public static bool IsEntry(IOperation? value, int depth = Depth) => depth > 0 && Plain(value) switch
    {
        IPropertyReferenceOperation { Property.IsIndexer: true } item => IsStateDict(item.Instance, depth - 1),
        IDynamicIndexerAccessOperation item => IsStateDict(item.Operation, depth - 1),
        IPropertyReferenceOperation { Property.Name: "Value" } pair => IsStateDict(SequenceOf(pair.Instance), depth - 1),
        var other => SequenceOf(other) switch
        {
            IPropertyReferenceOperation { Property.Name: "Values" } values => IsStateDict(values.Instance, depth - 1),
            // The second variable of `foreach (var (name, tensor) in ...)`.
            { } sequence => other!.Type?.Name == "Tensor" && IsStateDict(sequence, depth - 1),
            null => IsEntry(InitialValue(other), depth - 1),
        },
    };

    private static bool IsStateDict(IOperation? value, int depth) => depth > 0 && Plain(value) switch
    {
        IInvocationOperation call => call.TargetMethod is { Name: "state_dict", ReturnType.Name: "Dictionary" },
        IDynamicInvocationOperation call => call.Operation is IDynamicMemberReferenceOperation { MemberName: "state_dict" },
        var other => IsStateDict(InitialValue(other), depth - 1),
    };

    /// <summary>The sequence that a <c>foreach</c> variable, or the parameter of a LINQ lambda, runs over.</summary>
    private static IOperation? SequenceOf(IOperation? variable)
    {
        for (var outer = variable?.Parent; outer is not null; outer = outer.Parent)
        {
            if (variable is ILocalReferenceOperation local && outer is IForEachLoopOperation loop && loop.Locals.Contains(local.Local))
            {
                return Plain(loop.Collection);
            }
            if (variable is IParameterReferenceOperation parameter && outer is IAnonymousFunctionOperation lambda
                && lambda.Symbol.Parameters.Contains(parameter.Parameter))
            {
                return lambda.Parent?.Parent?.Parent is IInvocationOperation { TargetMethod.ContainingType.Name: "Enumerable" } query
                    ? Plain(query.Arguments[0].Value)
                    : null;
            }
        }
        return null;
    }

    /// <summary>The initializer of a local that is never assigned again.</summary>
    private static IOperation? InitialValue(IOperation? value)
    {
        if (value is not ILocalReferenceOperation { Local: var local, Type.Name: "Tensor" or "Dictionary" or "dynamic" })
        {
            return null;
        }
        var initial = local.DeclaringSyntaxReferences
            .Select(declaration => value.SemanticModel!.GetOperation(declaration.GetSyntax()))
            .OfType<IVariableDeclaratorOperation>()
            .FirstOrDefault()?.Initializer?.Value;
        if (initial is null || Plain(initial) is IInvocationOperation { TargetMethod.Name: not "state_dict" } or IBinaryOperation)
        {
            return null;
        }
        var body = value;
        while (body.Parent is not null)
        {
            body = body.Parent;
        }
        var isAssigned = body.Descendants().OfType<ILocalReferenceOperation>().Any(use =>
            SymbolEqualityComparer.Default.Equals(use.Local, local)
            && (use.Parent is ITupleOperation or IArgumentOperation { Parameter.RefKind: not RefKind.None }
                || (use.Parent is IAssignmentOperation assignment && assignment.Target == use)));
        return isAssigned ? null : initial;
    }

    private static IOperation? Plain(IOperation? value) => value is IConversionOperation conversion ? Plain(conversion.Operand) : value;
}
