using Microsoft.CodeAnalysis;
using Microsoft.CodeAnalysis.CSharp;
using Microsoft.CodeAnalysis.CSharp.Syntax;
using Microsoft.CodeAnalysis.Text;

namespace SharpCheck.Host.Compiling.Repairing;

/// <summary>Gives code the order and the frame that a C# file must have: usings, then statements, then types.</summary>
internal static class Layout
{
    public const string Wrapper = "Pasted";

    public static int WhereUsingsGo(Draft draft) => draft.Root.Externs.LastOrDefault()?.FullSpan.End
        ?? draft.Root.Usings.LastOrDefault(each => each.GlobalKeyword.Span.Length > 0)?.FullSpan.End
        ?? draft.Root.GetFirstToken(includeZeroWidth: true).SpanStart;

    public static IEnumerable<Fix> MoveUsings(Draft draft)
    {
        var seen = draft.Root.Usings.Select(each => each.WithoutTrivia().NormalizeWhitespace().ToString()).ToHashSet();
        var (depth, top, late) = (0, WhereUsingsGo(draft), draft.Root.Usings.LastOrDefault()?.Span.End ?? 0);
        var inNamespace = draft.Root.Members.OfType<FileScopedNamespaceDeclarationSyntax>().SelectMany(each => each.Usings)
            .Select(each => each.SpanStart).ToHashSet();
        foreach (var token in SyntaxFactory.ParseTokens(draft.Text, options: ProgramCompiler.Language))
        {
            depth += token.Text switch { "{" => 1, "}" => -1, _ => 0 };
            var start = token.SpanStart;
            if (depth == 0 && start >= late && token.IsKind(SyntaxKind.UsingKeyword) && !inNamespace.Contains(start)
                && draft.Text[start..Math.Max(draft.Text.IndexOf(';', start) + 1, start)] is var text
                && SyntaxFactory.ParseCompilationUnit(text) is { Usings: [var directive], ContainsDiagnostics: false })
            {
                var removal = Edit.Remove(new(start, text.Length));
                yield return seen.Add(directive.NormalizeWhitespace().ToString())
                    ? new("moved a `using` to the top", start, removal, new(new(top, 0), text + "\n", From: start))
                    : new("removed a repeated `using`", start, removal);
            }
        }
    }

    /// <summary>Members without their class become local functions and variables, or get a class where they need one.</summary>
    public static IEnumerable<Fix> FrameMembers(List<ParsedCell> cells)
    {
        var loose = cells.SelectMany(cell => cell.Items.Where(item => !IsType(item)).Select(item => (Cell: cell, Item: item))).ToList();
        var methods = loose.Select(each => each.Item).OfType<MethodDeclarationSyntax>().ToList();
        var needsClass = loose.Any(each => each.Item is PropertyDeclarationSyntax or FieldDeclarationSyntax)
            || methods.Any(method => method.DescendantNodes().OfType<ThisExpressionSyntax>().Any())
            || cells.Any(cell => cell.Items.OfType<MethodDeclarationSyntax>().CountBy(method => method.Identifier.Text).Any(name => name.Value > 1));
        if (needsClass && methods.Count > 0 && loose.All(each => IsMember(each.Item)))
        {
            return [new($"put the members into a class, `{Wrapper}`", loose[0].Cell.At(loose[0].Item.SpanStart), [.. cells.SelectMany(Wrapped)])];
        }
        return
            from each in loose
            let misplaced = ModifiersOf(each.Item).Where(modifier => !IsAllowedLocally(modifier, each.Item)).ToList()
            where misplaced.Count > 0 && each.Item is not PropertyDeclarationSyntax
            select new Fix(
                $"removed `{string.Join(' ', misplaced)}`, which only a member of a class can have",
                each.Cell.At(misplaced[0].SpanStart),
                [.. misplaced.Select(modifier =>
                    Edit.Remove(each.Cell.At(TextSpan.FromBounds(modifier.SpanStart, modifier.Span.End + SpacesAfter(modifier)))))]);
    }

    /// <summary>What an override means depends on the class that it came from.</summary>
    public static IEnumerable<CompilerError> Orphans(Draft draft, List<ParsedCell> cells) =>
        from cell in cells
        from method in cell.Items.OfType<MethodDeclarationSyntax>()
        where method.Modifiers.Any(SyntaxKind.OverrideKeyword)
        select draft.Error("", cell.At(method.Identifier.SpanStart),
            $"`{method.Identifier}` is an override, and its class is missing. Add the class, and code that uses it.");

    /// <summary>Statements cannot share a file with a namespace that takes all of it.</summary>
    public static IEnumerable<Fix> CloseNamespaces(List<ParsedCell> cells) =>
        from cell in cells
        from space in cell.Items.OfType<FileScopedNamespaceDeclarationSyntax>()
        where cells.Count > 1 || !Entries.HasMain(space)
        select new Fix("gave the namespace braces", cell.At(space.SpanStart), new(cell.At(space.SemicolonToken.Span), " {"),
            Edit.Insert(cell.Span.End - 1, "\n}"));

    /// <summary>This comes last, since it takes a type out of its cell.</summary>
    public static IEnumerable<Fix> MoveTypes(Draft draft)
    {
        var last = draft.Root.Members.LastOrDefault(member => member is GlobalStatementSyntax);
        return
            from type in draft.Root.Members
            where IsType(type) && type.SpanStart < last?.SpanStart
            select new Fix(
                "moved a declaration after the statements", type.SpanStart,
                Edit.Remove(type.Span), new(new(draft.Text.Length, 0), $"{type}\n", From: type.SpanStart));
    }

    public static IEnumerable<Fix> Mend(Trial trial)
    {
        foreach (var (code, node) in trial.Errors("CS8421", "CS0260", "CS1527"))
        {
            if (code == "CS1527" && node is MemberDeclarationSyntax type
                && type.Modifiers.FirstOrDefault(each => each.Text is "private" or "protected") is { Span.Length: > 0 } hiding)
            {
                yield return new($"removed `{hiding}`, which only a member of a class can have", hiding.SpanStart,
                    Edit.Remove(new(hiding.SpanStart, hiding.Span.Length + SpacesAfter(hiding))));
            }
            else if (code == "CS0260" && node is ClassDeclarationSyntax { Identifier.Text: "Program" } program)
            {
                yield return new("made `Program` partial, since the statements are part of it", program.SpanStart,
                    Edit.Insert(program.Keyword.SpanStart, "partial "));
            }
            else if (code == "CS8421" && node.Ancestors().OfType<LocalFunctionStatementSyntax>().Last() is { Parent: GlobalStatementSyntax } function
                && function.Modifiers.FirstOrDefault(each => each.IsKind(SyntaxKind.StaticKeyword)) is { Span.Length: > 0 } modifier)
            {
                yield return new($"removed `static`, so that `{function.Identifier}` sees the variables beside it", modifier.SpanStart,
                    Edit.Remove(modifier.Span));
            }
        }
    }

    public static bool IsType(SyntaxNode item) => item is BaseTypeDeclarationSyntax or DelegateDeclarationSyntax or BaseNamespaceDeclarationSyntax;

    /// <summary>A script's grammar takes every variable for a field.</summary>
    public static bool IsMember(SyntaxNode item) => item switch
    {
        FieldDeclarationSyntax field =>
            !field.Declaration.Type.IsVar && (field.Modifiers.Count > 0 || field.Declaration.Variables.All(each => each.Initializer is null)),
        _ => item is MethodDeclarationSyntax or PropertyDeclarationSyntax,
    };

    private static IEnumerable<Edit> Wrapped(ParsedCell cell)
    {
        var items = cell.Items.ToList();
        foreach (var (index, item) in items.Index().Where(each => !IsType(each.Item)))
        {
            if (index == 0 || IsType(items[index - 1]))
            {
                yield return Edit.Insert(cell.At(item.SpanStart), $"partial class {Wrapper}\n{{\n");
            }
            if (index == items.Count - 1 || IsType(items[index + 1]))
            {
                yield return Edit.Insert(cell.At(item.Span.End), "\n}");
            }
        }
    }

    private static int SpacesAfter(SyntaxToken token) =>
        token.TrailingTrivia.TakeWhile(each => each.IsKind(SyntaxKind.WhitespaceTrivia)).Sum(each => each.Span.Length);

    private static SyntaxTokenList ModifiersOf(SyntaxNode item) => item switch
    {
        MemberDeclarationSyntax member => member.Modifiers,
        LocalFunctionStatementSyntax function => function.Modifiers,
        _ => default,
    };

    private static bool IsAllowedLocally(SyntaxToken modifier, SyntaxNode item) =>
        modifier.Text is not ("public" or "private" or "protected" or "internal" or "virtual" or "readonly" or "volatile")
        && (modifier.Text != "static" || item is not FieldDeclarationSyntax);
}
