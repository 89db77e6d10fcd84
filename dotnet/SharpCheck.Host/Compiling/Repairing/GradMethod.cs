using Microsoft.CodeAnalysis;
using Microsoft.CodeAnalysis.CSharp.Syntax;

namespace SharpCheck.Host.Compiling.Repairing;

/// <summary>For a TorchSharp so old that a tensor has <c>grad()</c> in place of the property.</summary>
internal static class GradMethod
{
    /// <summary>Where it binds, the code means the delegate.</summary>
    public static IEnumerable<Fix> Mend(Trial trial) =>
        Uninvoked(trial.Model).Where(name => trial.Model.GetSymbolInfo(name).Symbol is null).Select(AsCall);

    public static IEnumerable<SimpleNameSyntax> Uninvoked(SemanticModel model) =>
        model.SyntaxTree.GetRoot().DescendantNodes().OfType<SimpleNameSyntax>().Where(name =>
            name.Identifier.Text == "grad" && Trial.CallOf(name) is null
            && (Trial.Whole(name).Parent as AssignmentExpressionSyntax)?.Left != Trial.Whole(name)
            && model.GetMemberGroup(name).Any(member => member is IMethodSymbol { Parameters: [] } && Trial.IsTorchSharps(member)));

    public static Fix AsCall(SimpleNameSyntax name) => new("changed `grad` to the method `grad()`", name.SpanStart, Edit.Insert(name.Span.End, "()"));
}
