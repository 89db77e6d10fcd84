using System.Text.Json.Nodes;

namespace SharpCheck;

/// <summary>The calls at one place that could not be compared.</summary>
public sealed class UncheckedCall
{
    private readonly string text;

    internal UncheckedCall(JsonNode fields, string program)
    {
        File = (string?)fields["file"] is { Length: > 0 } file ? file : program;
        (Line, Call, Reason) = ((int)fields["line"]!, (string)fields["call"]!, (string)fields["reason"]!);
        text = (string)fields["text"]!;
    }

    /// <summary>The source file of the call.</summary>
    public string File { get; }

    /// <summary>The line of the call, from 1.</summary>
    public int Line { get; }

    /// <summary>The member of TorchSharp.</summary>
    public string Call { get; }

    /// <summary>Why it could not be compared.</summary>
    public string Reason { get; }

    /// <summary>The same as one line.</summary>
    public override string ToString() => text;
}
