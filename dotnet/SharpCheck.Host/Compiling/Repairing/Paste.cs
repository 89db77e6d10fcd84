namespace SharpCheck.Host.Compiling.Repairing;

internal enum PasteForm
{
    /// <summary>A .cs file.</summary>
    File,
    /// <summary>A script or a notebook, whose cells run in order.</summary>
    Script,
    /// <summary>Blocks of code in Markdown, which need not belong together.</summary>
    Prose,
}

/// <summary>A file's code, a notebook's cell, or a fenced block. It ends with a line break.</summary>
/// <param name="Anchors">Each is an offset in the text, and the line and column that the text has in the file from there on.</param>
/// <param name="Doubtful">It may not be code at all.</param>
internal sealed record Cell(string Text, int[][] Anchors, bool Doubtful);

/// <param name="LastOwnLine">Those after it are lines of the files that it loads.</param>
internal sealed record Paste(PasteForm Form, Cell[] Cells, int? LastOwnLine = null);
