using System.Diagnostics;
using Microsoft.CodeAnalysis;
using Microsoft.CodeAnalysis.CSharp.Syntax;

namespace SharpCheck.Host.Compiling.Repairing;

/// <summary>A program with its errors placed in the file as given, and the text that was compiled.</summary>
internal sealed record Outcome(Draft Draft, CompiledProgram Program);

/// <summary>Compiles a paste. If that fails, it mends the syntax, then the layout, then the names, each as the compiler's errors direct.</summary>
internal sealed class Repairer(Paste paste, string path, string[] references)
{
    private const int MostRounds = 200;

    private static readonly TimeSpan Patience = TimeSpan.FromSeconds(60);

    // The first that finds something has its turn, since the errors that later ones see may follow from those.
    private static readonly Func<Trial, IEnumerable<Fix>>[] Rules =
    [
        Usings.MendDirectives, Entries.RemoveMarks, Layout.Mend, ScriptMembers.Mend, Redeclarations.Unhide, Usings.Add,
        Notebooks.Mend, OldNames.Mend, GradMethod.Mend, Usings.Qualify, OldModules.Mend,
    ];

    private readonly Stopwatch clock = Stopwatch.StartNew();

    public static Outcome Compile(Paste paste, string path, string[] references) => new Repairer(paste, path, references).Compile();

    private Outcome Compile()
    {
        List<Cell> cells = [.. paste.Cells];
        List<Repair> leftOut = [];
        var draft = Draft.Of(cells);
        if (Limits.Exceeded(draft) is { } excess)
        {
            return Refused(draft, [excess]);
        }
        while (true)
        {
            var outcome = Attempt(draft);
            var spare = cells.FindAll(cell =>
                clock.Elapsed < Patience && ErrorIn(cell, outcome) is not null && (cell.Doubtful || IsIdle(cell, cells)));
            if (spare.Count == 0 || spare.Count == cells.Count)
            {
                return outcome;
            }
            leftOut = [.. leftOut, .. spare.Select(cell => new Repair(
                cell.Doubtful ? "left out a block that is not C#"
                    : $"left out a block that nothing uses, and that does not compile: {ErrorIn(cell, outcome)!.Message}",
                cell.Anchors[0][1],
                1))];
            cells.RemoveAll(spare.Contains);
            draft = Draft.Of(cells, leftOut);
        }
    }

    private Outcome Attempt(Draft draft)
    {
        // Blocks that compile together may still hold methods that are meant to be run.
        if (paste.Form is not PasteForm.Prose && !Entries.AreAllUncalled(draft.Root) && Emit(draft) is { Program.Image: not null } asGiven)
        {
            return asGiven;
        }
        draft = Repeatedly(draft, each => ParsedCell.All(each).SelectMany(cell =>
            Characters.Mend(each, cell).ToList() is [_, ..] fixes ? fixes : Endings.Mend(each, cell, paste.Form)));
        var cells = ParsedCell.All(draft);
        if (cells.SelectMany(cell => Endings.Errors(draft, cell)).Concat(Layout.Orphans(draft, cells)).ToList() is [_, ..] malformed)
        {
            return Refused(draft, malformed);
        }
        draft = Repeatedly(Arranged(draft), each => Mend(new Trial(each, paste.Form, references)));
        var trial = new Trial(draft, paste.Form, references);
        List<CompilerError> missing = [.. Missing(trial)];
        draft = draft.With(Endings.ShowValues(trial));
        var outcome = Emit(draft.With(Layout.MoveTypes(draft)));
        // The compiler's own errors on those lines only follow from what is missing.
        var others = outcome.Program.Errors.Where(error =>
            error.Code != "CS5001" && (error.Code == "CS0103" || missing.All(each => each.Line != error.Line)));
        var errors = missing.Count == 0 ? outcome.Program.Errors : [.. missing, .. others];
        return errors.Count == 0 ? outcome
            : Refused(outcome.Draft, errors.Where(error => error.Code is not ("CS8130" or "CS8183") || errors.All(each => each.Code != "CS0103")));
    }

    private Draft Arranged(Draft draft)
    {
        draft = draft.With(Layout.CloseNamespaces(ParsedCell.All(draft)));
        draft = draft.With(Layout.MoveUsings(draft));
        draft = draft.With(Layout.FrameMembers(ParsedCell.All(draft)));
        draft = draft.With(Redeclarations.Rename(draft));
        return draft.With(Entries.Call(draft, paste));
    }

    private static IEnumerable<Fix> Mend(Trial trial) => Rules.Select(rule => rule(trial).ToList()).FirstOrDefault(fixes => fixes.Count > 0) ?? [];

    private static IEnumerable<CompilerError> Missing(Trial trial)
    {
        var draft = trial.Draft;
        var impostors = Usings.Impostors(trial)
            .Select(name => draft.Error("CS0103", name.SpanStart, $"The name '{name}' does not exist in the current context"));
        // What gave a field its value went with the rest of the class.
        var unset = trial.Errors("CS0649").Select(error => error.Node).OfType<VariableDeclaratorSyntax>()
            .Where(field => field.FirstAncestorOrSelf<TypeDeclarationSyntax>() is { } owner && draft[owner.Identifier.SpanStart].Added)
            .Select(field => draft.Error("CS0649", field.SpanStart, $"`{field.Identifier}` is never given a value. Add the code that sets it."));
        return impostors.Concat(unset).Concat(Entries.NothingToRun(draft) is { } idle ? [idle] : []);
    }

    private Draft Repeatedly(Draft draft, Func<Draft, IEnumerable<Fix>> find)
    {
        HashSet<string> seen = [];
        while (seen.Add(draft.Text) && seen.Count <= MostRounds && clock.Elapsed < Patience)
        {
            draft = draft.With(find(draft));
        }
        return draft;
    }

    private Outcome Emit(Draft draft)
    {
        var program = ProgramCompiler.Compile(draft.Text, path, references);
        return program.Image is not null ? new(draft, program) : Refused(draft, program.Errors.Select(error =>
            draft.OriginAt(error.Line, error.Column) is var origin ? error with { Line = origin.Line, Column = origin.Column } : error));
    }

    private static Outcome Refused(Draft draft, IEnumerable<CompilerError> errors) =>
        new(draft, new(null, [], [.. errors.Distinct().OrderBy(error => (error.Line, error.Column))]));

    private CompilerError? ErrorIn(Cell cell, Outcome outcome) => paste.Form is PasteForm.Prose
        ? outcome.Program.Errors.FirstOrDefault(error => error.Line >= cell.Anchors[0][1] && error.Line <= cell.Anchors[^1][1])
        : null;

    /// <summary>A block that would never run, such as a quotation from TorchSharp's source. Leaving it out can hide nothing.</summary>
    private static bool IsIdle(Cell cell, List<Cell> cells)
    {
        var parsed = ParsedCell.Of(cell.Text, default);
        var declared = parsed.Root.DescendantNodes(node => node is CompilationUnitSyntax or BaseNamespaceDeclarationSyntax).Select(node => node switch
        {
            BaseTypeDeclarationSyntax type => type.Identifier.Text,
            MethodDeclarationSyntax method => method.Identifier.Text,
            _ => null,
        }).OfType<string>().ToHashSet();
        var used = cells.Where(other => !ReferenceEquals(other, cell))
            .SelectMany(other => ParsedCell.Of(other.Text, default).Root.DescendantNodes().OfType<SimpleNameSyntax>())
            .Where(name => Trial.Whole(name) == name);
        return declared.Count > 0 && parsed.Items.All(item => Layout.IsType(item) || Layout.IsMember(item))
            && !Entries.HasSomethingToRun(parsed.Root) && !used.Any(name => declared.Contains(name.Identifier.Text));
    }
}
