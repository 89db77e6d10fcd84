using System.Text.Json.Serialization;

namespace SharpCheck.Host.Weaving;

/// <summary>One parameter of a tapped call. <c>Omitted</c> is null where the source could not tell.</summary>
internal sealed record SiteParameter(string Name, string Type, bool Optional, bool? Omitted, object? Default, bool ByRef)
{
    /// <summary>Whether its argument is written as a number, which C# turns into a tensor.</summary>
    public bool FromNumber { get; init; }
}

internal enum SiteKind
{
    Static,
    Virtual,
    /// <summary>An instance call that no override can take, such as <c>base.train()</c>.</summary>
    Direct,
    New,
    BaseConstructor,
    /// <summary>Not a call into TorchSharp: the constructor of one of the program's modules has returned.</summary>
    Constructed,
}

/// <summary>A place where the program calls TorchSharp. Its line is 0 in code that has no source.</summary>
internal sealed record CallSite(
    int Line, int Column, string Type, string Name, SiteKind Kind, IReadOnlyList<SiteParameter> Parameters, string Returns)
{
    public string File { get; init; } = "";

    /// <summary>The assembly that it is in, if that is a library with no source.</summary>
    public string Library { get; init; } = "";

    public bool ZeroIsDtype { get; init; }

    [JsonIgnore]
    public bool MakesVisionModule { get; } = Kind is SiteKind.Static or SiteKind.New && VisionRules.MakesModule(Type, Name, Returns);

    public bool HasReceiver() => Kind is SiteKind.Virtual or SiteKind.Direct;

    public CallSite WithNumbers(Func<int, bool> isNumber) => this with { Parameters = [.. Parameters.Select((each, at) => each with { FromNumber = isNumber(at) })] };
}
