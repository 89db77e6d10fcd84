using Microsoft.CodeAnalysis;
using Microsoft.CodeAnalysis.CSharp;
using Microsoft.CodeAnalysis.CSharp.Syntax;

namespace SharpCheck.Host.Compiling.Repairing;

/// <summary>Supplies the usings that were cut off, and removes those that name nothing.</summary>
internal static class Usings
{
    // In the order of preference.
    private static readonly string[] Imported =
    [
        "TorchSharp", "TorchSharp.torch", "TorchSharp.torch+nn", "TorchSharp.Modules", "System.Diagnostics", "System.Text",
        "System.Globalization", "System.Collections", "System.Collections.Concurrent", "System.Numerics", "System.Runtime.InteropServices",
        "System.Runtime.CompilerServices", "System.Text.Json", "System.Text.RegularExpressions", "SharpCheck", "Xunit",
        "Microsoft.VisualStudio.TestTools.UnitTesting", "NUnit.Framework",
    ];

    // These share names with the classes above, so a using would make other calls ambiguous. The name is qualified instead.
    private static readonly string[] Qualifying =
    [
        "TorchSharp.torch+nn+functional", "TorchSharp.torch+optim", "TorchSharp.torch+optim+lr_scheduler", "TorchSharp.torch+utils+data",
        "TorchSharp.torch+nn+init", "TorchSharp.torch+TensorIndex", "TorchSharp.torch+distributions", "TorchSharp.torchvision",
        "TorchSharp.torchvision+models", "TorchSharp.torchvision+ops", "System.Math", "System.Console",
    ];

    public static IEnumerable<Fix> MendDirectives(Trial trial)
    {
        foreach (var (code, node) in trial.Errors("CS0246", "CS0234", "CS0426", "CS0138"))
        {
            if (node.FirstAncestorOrSelf<UsingDirectiveSyntax>() is not { Name: { } name } directive)
            {
                continue;
            }
            if (code == "CS0138")
            {
                yield return new(
                    $"made `using {name};` static, since that is a class now", directive.SpanStart, Edit.Insert(name.SpanStart, "static "));
            }
            else if (node is IdentifierNameSyntax { Identifier.Text: "torch" or "torchvision" } && node.SpanStart == name.SpanStart)
            {
                yield return new(
                    $"wrote `TorchSharp.{name}`, since a using cannot rely on another", name.SpanStart, Edit.Insert(name.SpanStart, "TorchSharp."));
            }
            else if (directive.Alias is null || directive.Alias.Name.ToString() != "F")
            {
                yield return new($"removed `{directive}`, which names nothing that is referenced", directive.SpanStart, Edit.Remove(directive.Span));
            }
        }
    }

    public static IEnumerable<Fix> Add(Trial trial)
    {
        var present = trial.Root.Usings.Select(each => each.Name?.ToString()).ToHashSet();
        var own = trial.Root.Members.OfType<BaseNamespaceDeclarationSyntax>().Select(space => space.Name.ToString());
        var offers = own.Concat(Imported).Select(name => Find(trial, name)).OfType<INamespaceOrTypeSymbol>()
            .Where(each => !present.Contains(each.ToString())).ToList();
        var top = Layout.WhereUsingsGo(trial.Draft);
        foreach (var name in trial.Names("CS0103", "CS0246", "CS1955", "CS1061", "CS1929", "CS1501", "CS0305", "CS0308")
            .Where(name => !IsInUsing(name)))
        {
            var directive = name is { Identifier.Text: "F", Parent: MemberAccessExpressionSyntax access } && access.Expression == name
                ? "using F = TorchSharp.torch.nn.functional;"
                : offers.Where(offer => Provides(offer, name)).Select(offer => $"using {(offer is ITypeSymbol ? "static " : "")}{offer};")
                .FirstOrDefault();
            if (directive is not null)
            {
                yield return new($"added `{directive}`", name.SpanStart, Edit.Insert(top, directive + "\n", name.SpanStart));
            }
        }
    }

    /// <summary>The namespace or the class that a using would have to name, for this name to be found.</summary>
    public static INamespaceOrTypeSymbol? Provider(Trial trial, SimpleNameSyntax name) =>
        Imported.Append("System").Select(each => Find(trial, each)).FirstOrDefault(offer => offer is not null && Provides(offer, name));

    public static IEnumerable<Fix> Qualify(Trial trial)
    {
        var offers = Qualifying.Select(name => Find(trial, name)).OfType<INamedTypeSymbol>().ToList();
        var unknown = trial.Names("CS0103", "CS0246", "CS1955").ToHashSet();
        // A using that was added must not hide the program's own type.
        foreach (var name in trial.Names("CS0104", "CS0229"))
        {
            if (trial.Meanings(name).Where(each => each.Locations[0].IsInSource).ToList() is [{ ContainingSymbol: var home }]
                && trial.Root.Usings.Any(each => trial.Draft[each.SpanStart].Added))
            {
                yield return new($"took `{name}` for `{home}.{name}`", name.SpanStart, Edit.Insert(name.SpanStart, $"{home}."));
            }
        }
        // Code from TorchSharp's own tests stands inside its namespace.
        foreach (var name in trial.Names("CS0103", "CS0246", "CS0229").Where(name => Trial.Whole(name) == name && !IsInUsing(name)))
        {
            if (name.Identifier.Text is "Modules" or "Utils" or "TensorStringStyle"
                && name.Parent is MemberAccessExpressionSyntax or QualifiedNameSyntax
                && Trial.LastName(name.Parent) is { } member && Find(trial, $"TorchSharp.{name}")?.GetMembers(member.Identifier.Text) is [_, ..])
            {
                yield return new($"took `{name}` for `TorchSharp.{name}`", name.SpanStart, Edit.Insert(name.SpanStart, "TorchSharp."));
            }
        }
        // torch may have a namesake that takes other arguments.
        var misfits = trial.Errors("CS1501", "CS1503", "CS1739", "CS7036")
            .Select(error => error.Node.FirstAncestorOrSelf<InvocationExpressionSyntax>()?.Expression).OfType<SimpleNameSyntax>()
            .Where(name => IsSupplied(trial, name));
        foreach (var name in unknown.Union(misfits).Where(name => Trial.Whole(name) == name && !IsInUsing(name)))
        {
            if (offers.Find(offer =>
                Provides(offer, name) && (unknown.Contains(name) || trial.WouldBind(name, $"{offer}.{name.Parent}"))) is { } owner)
            {
                var prefix = $"{owner}.".Replace("TorchSharp.", "").Replace("System.", "");
                yield return new($"took `{name}` for `{prefix}{name}`", name.SpanStart, Edit.Insert(name.SpanStart, prefix));
            }
        }
    }

    /// <summary>
    /// torch has members named <c>device</c>, <c>mean</c> and <c>optim</c>. A using that was added must not pass one of
    /// them off as a variable that the paste lacks.
    /// </summary>
    public static IEnumerable<IdentifierNameSyntax> Impostors(Trial trial)
    {
        var memberless = trial.Names("CS0117").Select(name => (name.Parent as MemberAccessExpressionSyntax)?.Expression).ToHashSet();
        var asValues = trial.Names("CS0119", "CS0118").ToHashSet();
        return trial.Root.DescendantNodes().OfType<IdentifierNameSyntax>().Where(name =>
            !name.IsVar && Trial.Whole(name) == name && Trial.CallOf(name) is null && IsSupplied(trial, name) && trial.Meanings(name).First() switch
            {
                IMethodSymbol => trial.Model.GetTypeInfo(name).ConvertedType?.TypeKind is not TypeKind.Delegate
                    || name.Parent is EqualsValueClauseSyntax { Parent.Parent: VariableDeclarationSyntax { Type.IsVar: true } },
                ITypeSymbol => char.IsLower(name.Identifier.Text[0]) && (memberless.Contains(name) || asValues.Contains(name)),
                _ => false,
            });
    }

    private static bool IsSupplied(Trial trial, SimpleNameSyntax name) =>
        !IsInUsing(name) && trial.Meanings(name).FirstOrDefault()?.ContainingType is { } owner
        && trial.Root.Usings.Any(each =>
            each.StaticKeyword.Span.Length > 0 && trial.Draft[each.SpanStart].Added && each.Name?.ToString() == owner.ToString());

    private static bool IsInUsing(SyntaxNode name) => name.FirstAncestorOrSelf<UsingDirectiveSyntax>() is not null;

    /// <summary>Whether it has the name, as the kind of thing that the name is used for.</summary>
    private static bool Provides(INamespaceOrTypeSymbol offer, SimpleNameSyntax name)
    {
        var word = name.Identifier.ValueText;
        if (Trial.Whole(name) != name)
        {
            return offer is INamespaceSymbol && Trial.CallOf(name) is not null
                && offer.GetTypeMembers().Any(type => type.MightContainExtensionMethods && type.GetMembers(word).Any(IsExtension));
        }
        var isOwner = name.Parent is MemberAccessExpressionSyntax;
        var isType = SyntaxFacts.IsInNamespaceOrTypeContext(name);
        return offer.GetMembers(word)
            .Concat(name.Parent is AttributeSyntax ? offer.GetMembers(word + "Attribute") : [])
            .Where(member => member.DeclaredAccessibility is Accessibility.Public || member.Locations[0].IsInSource)
            .Any(member => member switch
            {
                IMethodSymbol method => method.IsStatic && Trial.CallOf(name) is not null,
                INamedTypeSymbol type => (isType || isOwner) && (type.Arity == name.Arity || name.Arity == 0),
                IFieldSymbol or IPropertySymbol => member.IsStatic && !isType && Trial.CallOf(name) is null,
                _ => false,
            });

        static bool IsExtension(ISymbol member) => member is IMethodSymbol { IsExtensionMethod: true, DeclaredAccessibility: Accessibility.Public };
    }

    private static INamespaceOrTypeSymbol? Find(Trial trial, string name) => trial.Compilation.GetTypeByMetadataName(name)
        ?? (INamespaceOrTypeSymbol?)name.Split('.').Aggregate<string, INamespaceSymbol?>(
            trial.Compilation.GlobalNamespace, (space, part) => space?.GetNamespaceMembers().FirstOrDefault(inner => inner.Name == part));
}
