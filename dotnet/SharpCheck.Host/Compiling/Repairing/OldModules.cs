using Microsoft.CodeAnalysis;
using Microsoft.CodeAnalysis.CSharp.Syntax;

namespace SharpCheck.Host.Compiling.Repairing;

/// <summary>Until TorchSharp 0.98, <c>Module</c> had <c>forward</c> itself, and its containers and the losses were not generic.</summary>
internal static class OldModules
{
    private const string OneTensor = "<Tensor, Tensor>";

    public static IEnumerable<Fix> Mend(Trial trial) =>
        Bases(trial).Concat(Containers(trial)).Concat(Calls(trial)).Concat(Conversions(trial)).Concat(Receivers(trial));

    private static IEnumerable<Fix> Bases(Trial trial) =>
        from error in trial.Errors("CS0115")
        let method = error.Node as MethodDeclarationSyntax
        where method is { Identifier.Text: "forward" }
        let parent = (method.Parent as TypeDeclarationSyntax)?.BaseList?.Types.FirstOrDefault()?.Type ?? method.ReturnType
        let plain = Plain(trial, parent).Concat(InheritedPlain(trial, parent)).FirstOrDefault()
        where plain is not null
        select Specialized([plain], $"<{string.Join(", ", method.ParameterList.Parameters.Select(each => each.Type).Append(method.ReturnType))}>");

    /// <summary>The <c>Module</c> at the top of the program's own base classes.</summary>
    private static IEnumerable<SimpleNameSyntax> InheritedPlain(Trial trial, TypeSyntax parent)
    {
        for (var type = trial.TypeOf(parent); type is not null; type = type.BaseType)
        {
            foreach (var declaration in type.DeclaringSyntaxReferences.Select(each => each.GetSyntax()).OfType<TypeDeclarationSyntax>())
            {
                if (declaration.BaseList is { } bases && Plain(trial, bases.Types[0]).FirstOrDefault() is { } plain)
                {
                    yield return plain;
                }
            }
        }
    }

    private static IEnumerable<Fix> Containers(Trial trial) =>
        from name in trial.Names("CS0305")
        where name is IdentifierNameSyntax { Identifier.Text: "ModuleList" or "ModuleDict" or "Loss" }
            && trial.Meanings(name).Any(Trial.IsTorchSharps)
        select Specialized([name], name.Identifier.Text == "Loss" ? "<Tensor, Tensor, Tensor>" : "<Module>");

    private static IEnumerable<Fix> Calls(Trial trial)
    {
        foreach (var name in trial.Names("CS1061").Where(name => name.Identifier.Text is "forward" or "call" && IsPlain(trial.OwnerOf(name))))
        {
            var types = Trial.CallOf(name)?.ArgumentList.Arguments.Select(argument => trial.TypeOf(argument.Expression)).ToList() ?? [];
            // An argument of unknown type is waiting for another repair, unless it is the result of such a call itself.
            if (name.Parent is MemberAccessExpressionSyntax access && types.Count > 0
                && types.All(type => type is { Name: "Tensor" or "Parameter" } or { TypeKind: TypeKind.Error }))
            {
                var arguments = $"<{string.Join(", ", Enumerable.Repeat("Tensor", types.Count + 1))}>";
                yield return (types.Count == 1 ? Redeclared(trial, access.Expression) : null) ?? Cast(access.Expression, arguments);
            }
        }
    }

    private static IEnumerable<Fix> Conversions(Trial trial)
    {
        foreach (var (code, node) in trial.Errors("CS1503", "CS0266", "CS0029"))
        {
            if (node is not ExpressionSyntax value || trial.TypeOf(value) is not { } type || !HoldsPlain(type) || !WantsTyped(trial, value, code))
            {
                continue;
            }
            var written = Plain(trial, value).ToList();
            var inner = value is TupleExpressionSyntax { Arguments: [_, var second] } ? second.Expression
                : value is InvocationExpressionSyntax { Expression: MemberAccessExpressionSyntax { Name.Identifier.Text: "ToArray" or "ToList" } copy } ? copy.Expression
                : value;
            var fix = written.Count > 0 ? Specialized(written, OneTensor) : Redeclared(trial, inner)
                ?? (IsPlain(trial.TypeOf(inner)) ? Cast(inner, OneTensor) : null);
            if (fix is not null)
            {
                yield return fix;
            }
        }
    }

    /// <summary>Once a collection's type has changed, so must that of a parameter or a variable which is given it.</summary>
    private static IEnumerable<Fix> Receivers(Trial trial)
    {
        foreach (var (_, node) in trial.Errors("CS1503", "CS0266", "CS0029"))
        {
            var receiver = node is not ExpressionSyntax value || !HoldsTyped(trial.TypeOf(value)) ? null : node.Parent switch
            {
                ArgumentSyntax { NameColon: null, Parent: ArgumentListSyntax list } argument =>
                    trial.Meanings(list.Parent!).OfType<IMethodSymbol>()
                        .FirstOrDefault()?.Parameters.ElementAtOrDefault(list.Arguments.IndexOf(argument)),
                AssignmentExpressionSyntax assignment => trial.Meanings(assignment.Left).FirstOrDefault(),
                EqualsValueClauseSyntax { Parent: { } declared } => trial.Model.GetDeclaredSymbol(declared),
                ReturnStatementSyntax or ArrowExpressionClauseSyntax => trial.Model.GetEnclosingSymbol(node.SpanStart),
                _ => null,
            };
            if (Redeclared(trial, receiver) is { } fix)
            {
                yield return fix;
            }
        }
    }

    private static bool WantsTyped(Trial trial, ExpressionSyntax value, string code) => code == "CS1503"
        ? value.Parent?.Parent?.Parent is { } call
        && trial.Meanings(call).OfType<IMethodSymbol>().SelectMany(method => method.Parameters).Any(each => HoldsTyped(each.Type))
        : HoldsTyped(value.Parent is AssignmentExpressionSyntax assignment ? trial.TypeOf(assignment.Left)
            : trial.Model.GetTypeInfo(value).ConvertedType);

    /// <summary>Changes the type in the declaration of a variable, a field or a method, if that is where it is written.</summary>
    private static Fix? Redeclared(Trial trial, ExpressionSyntax value) => Redeclared(trial, trial.Meanings(value).FirstOrDefault());

    private static Fix? Redeclared(Trial trial, ISymbol? symbol)
    {
        var declaration = symbol?.DeclaringSyntaxReferences.FirstOrDefault()?.GetSyntax();
        SyntaxNode? type = declaration switch
        {
            VariableDeclaratorSyntax { Parent: VariableDeclarationSyntax { Type.IsVar: true }, Initializer.Value: var initial } =>
                initial switch { ObjectCreationExpressionSyntax made => made.Type, ArrayCreationExpressionSyntax made => made.Type, _ => null },
            VariableDeclaratorSyntax { Parent: VariableDeclarationSyntax { Variables.Count: 1 } variable } => variable.Type,
            ParameterSyntax parameter when symbol is IParameterSymbol { Type: var held } && !IsPlain(held) => parameter.Type,
            PropertyDeclarationSyntax property => property.Type,
            MethodDeclarationSyntax method => method.ReturnType,
            LocalFunctionStatementSyntax function => function.ReturnType,
            _ => null,
        };
        return type is not null && Plain(trial, type).ToList() is [_, ..] plain ? Specialized(plain, OneTensor) : null;
    }

    private static Fix Specialized(List<SimpleNameSyntax> names, string arguments) =>
        new($"changed `{names[0]}` to `{names[0]}{arguments}`", names[0].SpanStart, [.. names.Select(name => Edit.Insert(name.Span.End, arguments))]);

    private static Fix Cast(ExpressionSyntax module, string arguments) => new(
        $"cast a `Module` to `Module{arguments}`", module.SpanStart, Edit.Insert(module.SpanStart, $"((Module{arguments})"),
            Edit.Insert(module.Span.End, ")"));

    private static IEnumerable<SimpleNameSyntax> Plain(Trial trial, SyntaxNode node) =>
        node.DescendantNodesAndSelf().OfType<IdentifierNameSyntax>()
            .Where(name => name.Identifier.Text == "Module" && IsPlain(trial.Meanings(name).FirstOrDefault() as ITypeSymbol));

    private static bool IsPlain(ITypeSymbol? type) => type is INamedTypeSymbol { Name: "Module", Arity: 0 } && Trial.IsTorchSharps(type);

    private static bool HoldsPlain(ITypeSymbol type) => Parts(type).Any(IsPlain);

    private static bool HoldsTyped(ITypeSymbol? type) => Parts(type).Any(part => part is INamedTypeSymbol { Name: "Module" or "IModule", Arity: 2 });

    private static IEnumerable<ITypeSymbol> Parts(ITypeSymbol? type) => type switch
    {
        IArrayTypeSymbol array => Parts(array.ElementType),
        INamedTypeSymbol named => named.TypeArguments.SelectMany(Parts).Append(named),
        _ => [],
    };
}
