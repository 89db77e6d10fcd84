using System.Text;
using Microsoft.CodeAnalysis.CSharp;
using Microsoft.CodeAnalysis.CSharp.Syntax;
using Microsoft.CodeAnalysis.Text;

namespace SharpCheck.Host.Compiling.Repairing;

/// <summary>Where a character stands in the file as given. One that was added has the place that it was added for.</summary>
internal readonly record struct Origin(int Line, int Column, int Cell, bool Added = false);

internal sealed record Repair(string Message, int Line, int Column);

/// <summary>New text for a span. Unless it is a copy of the text at <c>From</c>, it takes the place of <c>Blame</c> or of the span.</summary>
internal sealed record Edit(TextSpan Span, string Text, int? Blame = null, int? From = null)
{
    public static Edit Insert(int offset, string text, int? blame = null) => new(new(offset, 0), text, blame);

    public static Edit Remove(TextSpan span) => new(span, "");
}

/// <summary>Edits that belong together, and what the report says about them.</summary>
internal sealed record Fix(string Message, int At, params Edit[] Edits);

/// <summary>The code on its way to compiling. Each character remembers where it came from.</summary>
internal sealed class Draft
{
    private readonly Origin[] origins;

    private Draft(string text, Origin[] origins, IReadOnlyList<Repair> repairs) =>
        (Text, Source, this.origins, Repairs) = (text, SourceText.From(text), origins, repairs);

    public string Text { get; }

    public SourceText Source { get; }

    public IReadOnlyList<Repair> Repairs { get; }

    public CompilationUnitSyntax Root => field ??= SyntaxFactory.ParseCompilationUnit(Text, options: ProgramCompiler.Language);

    public Origin this[int offset] => origins[Math.Min(offset, origins.Length - 1)];

    public static Draft Of(IEnumerable<Cell> cells, IReadOnlyList<Repair>? repairs = null) => new(
        string.Concat(cells.Select(cell => cell.Text)),
        [.. cells.SelectMany(OriginsOf)],
        repairs ?? []);

    public Origin OriginAt(int line, int column) => this[Source.Lines[Math.Clamp(line, 1, Source.Lines.Count) - 1].Start + Math.Max(column, 1) - 1];

    public bool IsAsGiven() => Source.Lines.All(line => Enumerable.Range(0, line.Span.Length)
        .All(at => origins[line.Start + at] is var origin && (origin.Line, origin.Column) == (line.LineNumber + 1, at + 1)));

    /// <summary>For each line, the line of the file that its first word came from.</summary>
    public int[] GivenLines() => [.. Source.Lines.Select(line => this[line.Start + line.ToString().TakeWhile(char.IsWhiteSpace).Count()].Line)];

    /// <summary>The runs of text that belong to one cell.</summary>
    public IEnumerable<TextSpan> Cells()
    {
        for (int start = 0, end = 1; end <= origins.Length; end++)
        {
            if (end == origins.Length || origins[end].Cell != origins[start].Cell)
            {
                yield return TextSpan.FromBounds(start, end);
                start = end;
            }
        }
    }

    public CompilerError Error(string code, int offset, string message) => new(code, this[offset].Line, this[offset].Column, message);

    /// <summary>A fix that touches what an earlier one changes is skipped, and can be found again in the result.</summary>
    public Draft With(IEnumerable<Fix> fixes)
    {
        List<Edit> edits = [];
        List<Repair> repairs = [.. Repairs];
        HashSet<(TextSpan, string)> made = [];
        var changed = new bool[Text.Length + 1];
        foreach (var fix in fixes)
        {
            if (!fix.Edits.Any(edit =>
                (edit.From is null && made.Contains((edit.Span, edit.Text))) || changed.AsSpan(edit.Span.Start, edit.Span.Length).Contains(true)))
            {
                foreach (var edit in fix.Edits)
                {
                    changed.AsSpan(edit.Span.Start, edit.Span.Length).Fill(true);
                    made.Add((edit.Span, edit.Text));
                }
                edits.AddRange(fix.Edits);
                repairs.Add(new(fix.Message, this[fix.At].Line, this[fix.At].Column));
            }
        }
        return Edited(edits, repairs);
    }

    private Draft Edited(List<Edit> edits, List<Repair> repairs)
    {
        var text = new StringBuilder();
        List<Origin> places = [];
        var done = 0;
        foreach (var edit in edits.OrderBy(edit => (edit.Span.Start, edit.Span.End)).Append(Edit.Insert(Text.Length, "")))
        {
            var kept = Math.Max(edit.Span.Start - done, 0);
            text.Append(Text, done, kept).Append(edit.Text);
            places.AddRange(origins.AsSpan(done, kept));
            // Text belongs to the cell that it is put into, wherever it came from.
            var cell = this[edit.Span.Start].Cell;
            places.AddRange(edit.Text.Select((_, at) => edit.From is { } from
                ? this[from + at] with { Cell = cell }
                : this[edit.Blame ?? edit.Span.Start] with { Cell = cell, Added = true }));
            done = Math.Max(done, edit.Span.End);
        }
        return new(text.ToString(), [.. places], repairs);
    }

    private static IEnumerable<Origin> OriginsOf(Cell cell, int index)
    {
        var (text, next, line, column) = (cell.Text, 0, 1, 1);
        for (var at = 0; at < text.Length; at++)
        {
            for (; next < cell.Anchors.Length && cell.Anchors[next][0] <= at; next++)
            {
                (line, column) = (cell.Anchors[next][1], cell.Anchors[next][2]);
            }
            yield return new(line, column, index);
            var endsLine = SyntaxFacts.IsNewLine(text[at]) && !text.AsSpan(at).StartsWith("\r\n");
            (line, column) = endsLine ? (line + 1, 1) : (line, column + 1);
        }
    }
}
