using System.Text.RegularExpressions;

namespace SharpCheck.Record.Recording;

/// <summary>Takes this machine's folders out of a trace. A path becomes relative to the current folder, or else <c>.../name</c>.</summary>
internal sealed class PathShortener
{
    private const string Elsewhere = "...";
    private readonly Dictionary<string, string> shortened = [];
    private readonly Regex inText;

    public PathShortener()
    {
        // These are found in a message even if they have spaces.
        var folders = new[] { Environment.CurrentDirectory, Path.GetTempPath(), Environment.GetFolderPath(Environment.SpecialFolder.UserProfile) }
            .Where(folder => Path.GetFileName(Path.TrimEndingDirectorySeparator(folder)) != "")
            .Select(Path.TrimEndingDirectorySeparator).OrderByDescending(folder => folder.Length).Select(Regex.Escape);
        inText = new($@"(?<![\w./\\:~+)\]-])(?:{string.Join('|', folders.Append(@"[A-Za-z]:|/[\w.@+-]+"))})(?:[/\\][\w.@+-]*[\w@+-])+");
    }

    public string Within(string text) =>
        !text.ContainsAny('/', '\\') ? text
        : IsOfThisMachine(text) && !text.Contains('\n') ? Shortened(text)
        : inText.Replace(text, found => IsOfThisMachine(found.Value) ? Shortened(found.Value) : found.Value);

    /// <summary>A source file's name, as every system reads it.</summary>
    public string NameOf(string file) => Path.IsPathFullyQualified(file) ? Shortened(file) : file.Replace(Path.DirectorySeparatorChar, '/');

    private static bool IsOfThisMachine(string text) =>
        Path.IsPathFullyQualified(text) && (OperatingSystem.IsWindows() || (text.Split('/') is [_, not "" and var top, _, ..] && Directory.Exists("/" + top)));

    private string Shortened(string path)
    {
        if (!shortened.TryGetValue(path, out var name))
        {
            var parts = path.Split(['/', Path.DirectorySeparatorChar], StringSplitOptions.RemoveEmptyEntries);
            var here = Path.TrimEndingDirectorySeparator(Environment.CurrentDirectory) + Path.DirectorySeparatorChar;
            // No two become one.
            shortened[path] = name = path.StartsWith(here, StringComparison.Ordinal) ? path[here.Length..].Replace(Path.DirectorySeparatorChar, '/')
                : Enumerable.Range(1, parts.Length).Select(count => string.Join('/', [Elsewhere, .. parts[^count..]])).FirstOrDefault(tail => !shortened.ContainsValue(tail)) ?? path;
        }
        return name;
    }
}
