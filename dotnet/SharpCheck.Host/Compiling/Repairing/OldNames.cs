using System.Text.RegularExpressions;
using Microsoft.CodeAnalysis;
using Microsoft.CodeAnalysis.CSharp.Syntax;
using Microsoft.CodeAnalysis.Text;

namespace SharpCheck.Host.Compiling.Repairing;

/// <summary>Members and parameters that TorchSharp has renamed or reshaped. Whatever has changed its meaning is not here.</summary>
internal static partial class OldNames
{
    // Names that only changed their case or their underscores need no entry.
    private static readonly Dictionary<string, string> Members = new()
    {
        ["DataItem"] = "item",
        ["Include"] = "Attach",
        ["matric_exp"] = "matrix_exp",
        ["IsAutogradEnabled"] = "IsEnabled",
        ["CustomModule"] = "Module",
        ["TorchTensor"] = "Tensor",
    };

    private static readonly ILookup<string, string> Parameters = new (string Old, string New)[]
    {
        ("dimension", "dim"), ("dimensions", "dim"), ("dimensions", "dims"), ("keepdims", "keepdim"), ("keepdimension", "keepdim"),
            ("probability", "p"),
        ("learningrate", "lr"), ("features", "numfeatures"), ("inputchannel", "inchannels"), ("outputchannel", "outchannels"),
        ("strides", "stride"), ("paddings", "padding"), ("kernelsizes", "kernelsize"), ("outputsizes", "outputsize"), ("stddev", "std"),
        ("means", "mean"), ("inputsize", "infeatures"), ("outputsize", "outfeatures"), ("hasbias", "bias"), ("bias", "hasbias"),
        ("dtype", "type"), ("type", "dtype"), ("namedparameters", "parameters"), ("max", "high"),
    }.ToLookup(each => each.Old, each => each.New);

    // Until 0.98 these took only options, and returned a delegate.
    private static readonly Dictionary<string, string> Losses = new()
    {
        ["mse_loss"] = "MSELoss",
        ["l1_loss"] = "L1Loss",
        ["nll_loss"] = "NLLLoss",
        ["cross_entropy_loss"] = "CrossEntropyLoss",
        ["binary_cross_entropy_loss"] = "BCELoss",
        ["binary_cross_entropy_with_logits_loss"] = "BCEWithLogitsLoss",
        ["smooth_l1_loss"] = "SmoothL1Loss",
        ["huber_loss"] = "HuberLoss",
        ["poisson_loss"] = "PoissonNLLLoss",
        ["soft_margin_loss"] = "SoftMarginLoss",
        ["gaussian_nll_loss"] = "GaussianNLLLoss",
        ["cosine_embedding_loss"] = "CosineEmbeddingLoss",
        ["hinge_embedding_loss"] = "HingeEmbeddingLoss",
        ["margin_ranking_loss"] = "MarginRankingLoss",
        ["multilabel_margin_loss"] = "MultiLabelMarginLoss",
        ["multi_margin_loss"] = "MultiMarginLoss",
        ["triplet_margin_loss"] = "TripletMarginLoss",
        ["ctc_loss"] = "CTCLoss",
    };

    public static IEnumerable<Fix> Mend(Trial trial) =>
        LossFactories(trial).Concat(Reshaped(trial)).Concat(Renamed(trial)).Concat(Arguments(trial)).Concat(Forwards(trial))
            .Concat(TypedFactories(trial));

    private static IEnumerable<Fix> Renamed(Trial trial)
    {
        foreach (var name in trial.Names("CS1061", "CS0117", "CS0426", "CS0246", "CS0103"))
        {
            var old = name.Identifier.Text;
            var offered = Lineage(trial.OwnerOf(name)).Where(Trial.IsTorchSharps).SelectMany(type => type.GetMembers())
                .Where(member => member.DeclaredAccessibility is Accessibility.Public).Select(member => member.Name).ToHashSet();
            var matches = offered.Where(each => each == Members.GetValueOrDefault(old) || Folded(each) == Folded(old)).ToList();
            var renamed = old is "CustomModule" or "TorchTensor" ? Members[old] : matches is [var only] && only != old ? only : null;
            if (renamed is not null)
            {
                yield return new($"changed `{old}` to `{renamed}`", name.SpanStart, new Edit(name.Identifier.Span, renamed));
            }
        }
    }

    private static IEnumerable<Fix> Reshaped(Trial trial)
    {
        foreach (var name in trial.Names("CS1955", "CS1061", "CS0571", "CS0426", "CS0246"))
        {
            var (word, at, call, owner) = (name.Identifier.Text, name.SpanStart, Trial.CallOf(name), trial.OwnerOf(name));
            var property = Lineage(owner).SelectMany(type => type.GetMembers(word)).FirstOrDefault(member => member is IPropertySymbol);
            if (call is { ArgumentList.Arguments.Count: 0 } && Trial.IsTorchSharps(property))
            {
                yield return new($"changed `{word}()` to the property `{word}`", at, Edit.Remove(call.ArgumentList.Span));
            }
            else if (word is "set_grad" or "SetBytes" && Trial.IsTorchSharps(owner)
                && call is { ArgumentList: { Arguments.Count: 1 } list, Parent: ExpressionStatementSyntax })
            {
                var setter = word == "set_grad" ? "grad" : "bytes";
                yield return new(
                    $"changed `{word}` to an assignment to `{setter}`", at,
                    new(TextSpan.FromBounds(at, list.OpenParenToken.Span.End), $"{setter} = "), Edit.Remove(list.CloseParenToken.Span));
            }
            else if (word == "Length" && name.Parent is MemberAccessExpressionSyntax access && WasArray(trial, access.Expression))
            {
                yield return AsArray(access.Expression);
            }
            else if (word == "DataLoader" && Trial.IsTorchSharps(owner) && Trial.Whole(name) is var whole)
            {
                yield return whole.Parent is ObjectCreationExpressionSyntax made
                    ? new("removed `new`, since `DataLoader` is a function now", made.SpanStart,
                        Edit.Remove(TextSpan.FromBounds(made.SpanStart, whole.SpanStart)))
                    : new($"changed `{whole}` to `TorchSharp.Modules.DataLoader`", whole.SpanStart,
                        new Edit(whole.Span, "TorchSharp.Modules.DataLoader"));
            }
        }
        foreach (var (code, node) in trial.Errors("CS0021", "CS0149", "CS1955", "CS1729"))
        {
            var callee = node is SimpleNameSyntax name ? Trial.Whole(name) : node as ExpressionSyntax;
            if (code == "CS0021" && node is ElementAccessExpressionSyntax item && WasArray(trial, item.Expression))
            {
                yield return AsArray(item.Expression);
            }
            else if (code is "CS0149" or "CS1955" && callee?.Parent is InvocationExpressionSyntax
                && Lineage(ValueType(trial, callee)).Any(type => type.Name == "Loss" && Trial.IsTorchSharps(type)))
            {
                yield return new("added `.forward`, since a loss is a module now", callee.SpanStart, Edit.Insert(callee.Span.End, ".forward"));
            }
        }
    }

    private static IEnumerable<Fix> LossFactories(Trial trial) =>
        from name in trial.Names("CS0103", "CS0117", "CS7036", "CS1501").Union(
            trial.Errors("CS1503").Select(error => Trial.LastName(error.Node.FirstAncestorOrSelf<InvocationExpressionSyntax>()?.Expression))
                .OfType<SimpleNameSyntax>())
        let module = Losses.GetValueOrDefault(name.Identifier.Text)
        let call = Trial.CallOf(name)
        where module is not null && call is not null && trial.Meanings(name).All(Trial.IsTorchSharps)
            && call.ArgumentList.Arguments.Count(argument =>
                argument.NameColon is null && trial.TypeOf(argument.Expression) is { Name: "Tensor" } or { TypeKind: TypeKind.Error }) < 2
            && trial.WouldBind(call, $"TorchSharp.torch.nn.{module}{call.ArgumentList}")
        select new Fix($"changed `{name}` to the module `{module}`", name.SpanStart, new Edit(call.Expression.Span, $"torch.nn.{module}"));

    /// <summary>The compiler names one wrong argument at a time.</summary>
    private static IEnumerable<Fix> Arguments(Trial trial)
    {
        foreach (var name in trial.Names("CS1739").Where(name => name.Parent is NameColonSyntax))
        {
            var old = Folded(name.Identifier.ValueText);
            var call = name.Ancestors().OfType<BaseArgumentListSyntax>().First().Parent!;
            var offered = trial.Meanings(call).OfType<IMethodSymbol>().Where(Trial.IsTorchSharps).SelectMany(method => method.Parameters)
                .Select(each => each.Name).ToList();
            if ((offered.Find(each => Folded(each) == old && each != name.Identifier.ValueText)
                ?? offered.Find(each => Parameters[old].Contains(Folded(each)))) is { } renamed)
            {
                yield return new($"changed the argument `{name}:` to `{renamed}:`", name.SpanStart, new Edit(name.Span, renamed));
            }
        }
    }

    /// <summary>The short forms of <c>forward</c>, and that of a transform, have moved to <c>call</c>.</summary>
    private static IEnumerable<Fix> Forwards(Trial trial) =>
        from error in trial.Errors("CS1061", "CS1501", "CS1739", "CS7036")
        let call = error.Node.FirstAncestorOrSelf<InvocationExpressionSyntax>()
        let access = call?.Expression as MemberAccessExpressionSyntax
        where access is { Name.Identifier.Text: "forward" } && Trial.IsTorchSharps(trial.TypeOf(access.Expression))
            && trial.WouldBind(call, $"{access.Expression}.call{call.ArgumentList}")
        select new Fix("changed `forward` to `call`", access.Name.SpanStart, new Edit(access.Name.Span, "call"));

    /// <summary>Such as <c>Float32Tensor.rand(...)</c>, which went in 0.93.</summary>
    private static IEnumerable<Fix> TypedFactories(Trial trial) =>
        from name in trial.Names("CS0103")
        let match = TypedFactory().Match(name.Identifier.Text)
        let access = name.Parent as MemberAccessExpressionSyntax
        where match.Success && access?.Parent is InvocationExpressionSyntax { ArgumentList.Arguments.Count: > 0 }
        let function = access.Name.Identifier.Text is "from" ? "tensor" : access.Name.Identifier.Text
        let dtype = $"dtype: torch.ScalarType.{match.Groups[1]}"
        select new Fix(
            $"changed `{access}` to `torch.{function}` with `{dtype}`", name.SpanStart,
            new(access.Span, $"torch.{function}"), Edit.Insert(access.Parent!.Span.End - 1, $", {dtype}"));

    /// <summary>A module's parameters and children were arrays until 0.96.</summary>
    private static bool WasArray(Trial trial, ExpressionSyntax value) =>
        trial.TypeOf(value) is INamedTypeSymbol { Name: "IEnumerable", TypeArguments: [var item] } && item.ToString()!.Contains("TorchSharp.");

    private static Fix AsArray(ExpressionSyntax sequence) =>
        new("added `.ToArray()` to what is no longer an array", sequence.SpanStart, Edit.Insert(sequence.Span.End, ".ToArray()"));

    private static ITypeSymbol? ValueType(Trial trial, ExpressionSyntax value) => trial.Meanings(value).FirstOrDefault() switch
    {
        IFieldSymbol member => member.Type,
        IPropertySymbol member => member.Type,
        ILocalSymbol local => local.Type,
        IParameterSymbol parameter => parameter.Type,
        _ => trial.TypeOf(value),
    };

    private static IEnumerable<ITypeSymbol> Lineage(ITypeSymbol? type) => type is null ? [] : Lineage(type.BaseType).Prepend(type);

    /// <summary>An underscore at the end means in place, and is kept.</summary>
    private static string Folded(string name) => name.Replace("_", "").ToLowerInvariant() + (name.EndsWith('_') ? "_" : "");

    [GeneratedRegex("^(Byte|Int8|Int16|Int32|Int64|Float16|BFloat16|Float32|Float64|ComplexFloat32|ComplexFloat64|Bool)Tensor$")]
    private static partial Regex TypedFactory();
}
