using System.Globalization;
using System.Net;
using System.Text;
using System.Text.RegularExpressions;
using Microsoft.CodeAnalysis;
using Microsoft.CodeAnalysis.CSharp;
using Microsoft.CodeAnalysis.Text;

namespace SharpCheck.Host.Compiling.Repairing;

/// <summary>Undoes what web pages and word processors do to code. Strings and comments keep their characters.</summary>
internal static partial class Characters
{
    private const string DoubleQuotes = "\u201C\u201D\u201E\u201F\u2033\uFF02";
    private const string SingleQuotes = "\u2018\u2019\u201A\u2032\uFF07";
    private const string Straightened = "replaced curly quotes with straight ones";

    /// <summary>One fix a line, since a mended quote changes how the rest of its line is read.</summary>
    public static IEnumerable<Fix> Mend(Draft draft, ParsedCell cell) => cell.Errors
        .Select(error => (error.Id, At: cell.At(error.Location.SourceSpan.Start)))
        .OrderBy(error => error.At)
        .GroupBy(error => draft.Source.Lines.GetLineFromPosition(error.At))
        .Select(line => Entities(draft, cell, line.Key) ?? line.Select(error => error.Id switch
        {
            "CS1056" => Unexpected(draft.Text, error.At, line.Key.End),
            "CS1010" or "CS1039" or "CS1012" => Unclosed(draft.Text, line.Key.Span),
            _ => null,
        }).FirstOrDefault(fix => fix is not null))
        .OfType<Fix>();

    private static Fix? Unexpected(string text, int at, int lineEnd)
    {
        at += text[at] is '$' or '@' ? text.AsSpan(at).IndexOfAnyExcept("$@") : 0;
        var found = text[at];
        if (DoubleQuotes.Contains(found) || SingleQuotes.Contains(found))
        {
            var (kinds, straight) = DoubleQuotes.Contains(found) ? (DoubleQuotes, "\"") : (SingleQuotes, "'");
            List<Edit> edits = [new(new(at, 1), straight)];
            var interpolated = at > 0 && text[at - 1] == '$';
            for (var (end, holes) = (at + 1, 0); end < lineEnd; end++)
            {
                holes += !interpolated ? 0 : text[end] == '{' ? 1 : text[end] == '}' ? -1 : 0;
                if ((kinds + straight).Contains(text[end]))
                {
                    edits.Add(new(new(end, 1), straight));
                    if (holes <= 0 && (text[end - 1] != '\\' || text[end - 2] == '\\'))
                    {
                        return new(Straightened, at, [.. edits]);
                    }
                }
            }
            return null;
        }
        var plain = found switch
        {
            '\u2212' or '\u2013' or '\u2010' or '\u2011' => "-",
            '\u2026' => "...",
            >= '\uFF01' and <= '\uFF5E' => found.ToString().Normalize(NormalizationForm.FormKC),
            _ => char.GetUnicodeCategory(found) == UnicodeCategory.Format ? "" : null,
        };
        return plain is null ? null : new(
            plain == "" ? $"removed the invisible character U+{(int)found:X4}"
                : $"replaced U+{(int)found:X4} with `{plain}`", at, new Edit(new(at, 1), plain));
    }

    /// <summary>A string that opens with a straight quote and closes with a curly one.</summary>
    private static Fix? Unclosed(string text, TextSpan line)
    {
        var written = text.AsSpan(line.Start, line.Length);
        var closing = written.LastIndexOfAny(DoubleQuotes);
        return closing > written.LastIndexOf('"') && written.Count('"') % 2 == 1
            ? new(Straightened, line.Start + closing, new Edit(new(line.Start + closing, 1), "\""))
            : null;
    }

    private static Fix? Entities(Draft draft, ParsedCell cell, TextLine line)
    {
        var found = Entity().Matches(line.ToString());
        // A page that escapes one of these escapes them all, and `a &lt; b` could otherwise be two statements.
        if (found.Count == 0 || draft.Text.AsSpan(cell.Span.Start, cell.Span.Length).Contains('<')
            || !found.Any(each => cell.Root.FindToken(line.Start + each.Index - cell.Span.Start).Kind() is not SyntaxKind.StringLiteralToken))
        {
            return null;
        }
        return new("decoded HTML entities", line.Start + found[0].Index,
            [.. found.Select(each => new Edit(new(line.Start + each.Index, each.Length), WebUtility.HtmlDecode(each.Value)))]);
    }

    [GeneratedRegex("&(?:lt|gt|amp|quot|nbsp|#39);")]
    private static partial Regex Entity();
}
