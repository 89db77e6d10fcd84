using Microsoft.CodeAnalysis;
using Microsoft.CodeAnalysis.CSharp;
using Microsoft.CodeAnalysis.CSharp.Syntax;

namespace SharpCheck.Host.Compiling.Repairing;

/// <summary>Calls the methods that were posted to be run: a bare method, a test, or a Main that statements have displaced.</summary>
internal static class Entries
{
    private static readonly string[] TestMarks = ["Fact", "Theory", "Test", "TestCase", "TestMethod", "DataTestMethod", "FactIgnoreOnPlatform",
        "Benchmark"];
    private static readonly string[] RowMarks = ["InlineData", "TestCase", "DataRow"];
    private static readonly string[] OtherMarks = ["TestOf", "Trait", "Collection", "TestClass", "TestFixture", "TestCategory", "Category",
        "MemoryDiagnoser"];

    public static bool HasMain(SyntaxNode node) => Methods(node).Any(method => method is { Name.Text: "Main", Owner: not null, IsStatic: true });

    /// <summary>Whether the compiler would find nothing to do, though it accepts the file.</summary>
    public static bool AreAllUncalled(CompilationUnitSyntax root) =>
        root.Members.OfType<GlobalStatementSyntax>().ToList() is [_, ..] all && all.All(global => global.Statement is LocalFunctionStatementSyntax);

    public static bool HasSomethingToRun(SyntaxNode root) =>
        Methods(root).Any(method => method.IsTest || method.Name.Text == "Main" || (method.Owner is null && method.Rows.Any()));

    public static IEnumerable<Fix> Call(Draft draft, Paste paste)
    {
        var statements = draft.Root.Members.OfType<GlobalStatementSyntax>()
            .Where(global => global.Statement is not LocalFunctionStatementSyntax).ToList();
        var acting = statements.Where(global => global.Statement is not LocalDeclarationStatementSyntax)
            .Select(global => draft[global.SpanStart].Cell).ToHashSet();
        // A file that is loaded may have any number of methods that this script has no use for.
        var unused = Unused(draft.Root).Where(method => method.Rows.Any() && !(draft[method.Name.SpanStart].Line > paste.LastOwnLine)).ToList();
        var declared = unused.Where(method => method.IsTest || method.Name.Text == "Main").ToList();
        var chosen = unused.Where(method => declared.Contains(method) || method switch
        {
            { Owner: null } when paste.Form is PasteForm.Prose =>
                !acting.Contains(draft[method.Name.SpanStart].Cell) && (method.ReturnsNothing || statements.Count == 0),
            { Owner: null } => declared.Count == 0 && acting.Count == 0 && (method.ReturnsNothing || statements.Count == 0),
            _ => declared.Count == 0 && statements.Count == 0 && method.Name.Text != "Dispose"
                && (method.Owner.Identifier.Text == Layout.Wrapper || (method.ReturnsNothing && method.Owner.BaseList is null)),
        }).ToList();
        if (chosen is [{ Name.Text: "Main", Owner: not null, IsStatic: true }] && !draft.Root.Members.OfType<GlobalStatementSyntax>().Any())
        {
            return [];
        }
        return chosen.Select(method => new Fix($"added a call to `{method.Name}`", method.Name.SpanStart, [.. Calling(draft, method)]));
    }

    /// <summary>The compiler would only say that there is no Main.</summary>
    public static CompilerError? NothingToRun(Draft draft)
    {
        if (HasMain(draft.Root) || (draft.Root.Members.OfType<GlobalStatementSyntax>().Any() && !AreAllUncalled(draft.Root)))
        {
            return null;
        }
        if (Unused(draft.Root).FirstOrDefault(method =>
            method.Required.Any() && (method.IsTest || method.Owner?.Identifier.Text is null or Layout.Wrapper)) is { } needy)
        {
            var names = string.Join(", ", needy.Required.Select(parameter => $"`{parameter.Identifier}`"));
            return draft.Error(
                "CS5001", needy.Name.SpanStart, $"nothing calls `{needy.Name}`, and it needs {names}. Add a call that gives its arguments.");
        }
        return draft.Root.DescendantNodes().OfType<BaseTypeDeclarationSyntax>().FirstOrDefault() is { } type
            ? draft.Error("CS5001", type.Identifier.SpanStart,
                $"`{type.Identifier}` is declared, and there is no code to run. Add statements that use it, or a Main.")
            : draft.Error("CS5001", 0, "there is no code to run. Add statements, or a Main.");
    }

    public static IEnumerable<Fix> RemoveMarks(Trial trial) =>
        from error in trial.Errors("CS0246")
        let list = error.Node.FirstAncestorOrSelf<AttributeListSyntax>()
        where list is not null && list.Attributes.All(mark => TestMarks.Concat(RowMarks).Concat(OtherMarks).Contains(NameOf(mark)))
        select new Fix("removed a test framework's attribute", list.SpanStart, Edit.Remove(list.Span));

    private static IEnumerable<Edit> Calling(Draft draft, Method method)
    {
        var cell = draft[method.Name.SpanStart].Cell;
        var place = method.Owner is null
            ? draft.Root.Members.Last(member => member is GlobalStatementSyntax && draft[member.SpanStart].Cell == cell).Span.End
            : method.Node.Ancestors().OfType<MemberDeclarationSyntax>().Last().SpanStart;
        var owner = string.Join('.', method.Node.Ancestors().Reverse().Select(outer => outer switch
        {
            BaseNamespaceDeclarationSyntax space => space.Name.ToString(),
            TypeDeclarationSyntax type => type.Identifier.Text,
            _ => null,
        }).OfType<string>());
        var target = method.Owner is null ? "" : method.IsStatic ? $"{owner}." : $"new {owner}().";
        var calls = string.Join('\n', method.Rows.Select(row => $"{(method.IsAwaited ? "await " : "")}{target}{method.Name}({row});"));
        yield return Edit.Insert(place, method.Owner is null ? $"\n{calls}" : $"{calls}\n", method.Name.SpanStart);
        if (method.Owner is not null && !method.Modifiers.Any(each => each.Text is "public" or "internal"))
        {
            var hiding = method.Modifiers.FirstOrDefault(each => each.Text is "private" or "protected");
            yield return hiding.Span.Length > 0
                ? new(hiding.Span, "internal")
                : Edit.Insert(method.Modifiers.Count > 0 ? method.Modifiers[0].SpanStart : method.Returns.SpanStart, "internal ");
        }
    }

    private static IEnumerable<Method> Unused(CompilationUnitSyntax root)
    {
        // A test is often named after what it calls, as in `void Linear() { nn.Linear(1, 1); }`.
        var mentions = root.DescendantNodes().OfType<SimpleNameSyntax>().ToLookup(name => name.Identifier.Text);
        return Methods(root).Where(method => method.IsTest || mentions[method.Name.Text].All(name =>
            method.Node.Span.Contains(name.Span)
                || (method.Owner is null && name.Parent is MemberAccessExpressionSyntax access && access.Name == name)));
    }

    private static IEnumerable<Method> Methods(SyntaxNode root) => root
        .DescendantNodes(node => node is CompilationUnitSyntax or GlobalStatementSyntax or BaseNamespaceDeclarationSyntax or ClassDeclarationSyntax { TypeParameterList: null })
        .Select(node => node switch
        {
            LocalFunctionStatementSyntax { TypeParameterList: null } each =>
                new Method(each, each.Identifier, each.AttributeLists, each.Modifiers, each.ReturnType, each.ParameterList),
            MethodDeclarationSyntax { TypeParameterList: null } each when !each.Modifiers.Any(word =>
                word.Text is "override" or "abstract" or "extern") =>
                new Method(each, each.Identifier, each.AttributeLists, each.Modifiers, each.ReturnType, each.ParameterList),
            _ => null,
        })
        .OfType<Method>();

    private static string NameOf(AttributeSyntax mark) => mark.Name.GetLastToken().Text.Replace("Attribute", "");

    private sealed record Method(
        SyntaxNode Node, SyntaxToken Name, SyntaxList<AttributeListSyntax> MarkLists, SyntaxTokenList Modifiers, TypeSyntax Returns,
            ParameterListSyntax Parameters)
    {
        public TypeDeclarationSyntax? Owner => Node.Parent as TypeDeclarationSyntax;

        public bool IsStatic => Modifiers.Any(SyntaxKind.StaticKeyword);

        public bool IsTest => Marks.Any(mark => TestMarks.Contains(NameOf(mark)));

        public bool IsAwaited => Returns.ToString().Split('<')[0].EndsWith("Task");

        public bool ReturnsNothing => Returns.GetLastToken().Text is "void" or "Task" or "ValueTask";

        public IEnumerable<ParameterSyntax> Required => Parameters.Parameters.Where(parameter => parameter.Default is null);

        /// <summary>The arguments of each call that can be made without inventing any.</summary>
        public IEnumerable<string> Rows =>
            Marks.Where(mark => RowMarks.Contains(NameOf(mark))).Select(mark => $"{mark.ArgumentList?.Arguments}").ToList() is [_, ..] rows ? rows
            : Required.ToList() switch { [] => [""], [{ Type: ArrayTypeSyntax }] when Name.Text == "Main" => ["args"], _ => [] };

        private IEnumerable<AttributeSyntax> Marks => MarkLists.SelectMany(list => list.Attributes);
    }
}
