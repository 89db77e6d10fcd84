using System.Text.Json.Nodes;

namespace SharpCheck;

/// <summary>One difference between TorchSharp and PyTorch.</summary>
public sealed class Finding
{
    private readonly JsonNode fields;

    internal Finding(JsonNode fields) => this.fields = fields;

    /// <summary>Such as <c>SC1002</c>. <c>sharpcheck explain SC1002</c> says what it means.</summary>
    public string Code => (string)fields["code"]!;

    /// <summary>False for a warning.</summary>
    public bool IsError => (string)fields["severity"]! == "error";

    /// <summary>The difference in one sentence.</summary>
    public string Message => (string)fields["message"]!;

    /// <summary>The source file of the call.</summary>
    public string File => (string)fields["file"]!;

    /// <summary>The line of the call, from 1.</summary>
    public int Line => (int)fields["line"]!;

    /// <summary>The column of the call, from 1.</summary>
    public int Column => (int)fields["column"]!;

    /// <summary>An earlier line that led to it.</summary>
    public int? CauseLine => (int?)fields["cause_line"];

    /// <summary>The first thing that differs, such as <c>weight.grad</c>.</summary>
    public string Subject => (string)fields["subject"]!;

    /// <summary>How TorchSharp has the subject.</summary>
    public string TorchSharp => (string)fields["torchsharp"]!;

    /// <summary>How PyTorch has the subject.</summary>
    public string PyTorch => (string)fields["pytorch"]!;

    /// <summary>The Python file in which a port's original does otherwise. Null if the finding is not about a port.</summary>
    public string? OriginalFile => (string?)fields["original"]?["file"];

    /// <summary>The line in <see cref="OriginalFile"/>, if there is one to name.</summary>
    public int? OriginalLine => (int?)fields["original"]?["line"];

    /// <summary>Whose fault it is that a port parts from its original: <c>port</c>, <c>torchsharp</c> or <c>data</c>.</summary>
    public string? Fault => (string?)fields["fault"];

    /// <summary>Its first line in the text report.</summary>
    public override string ToString() => (string)fields["text"]!;
}
