using System.Text.Json.Nodes;

namespace SharpCheck;

/// <summary>How a comparison ended. Each value is the exit code that the command line gives for it.</summary>
public enum Verdict
{
    /// <summary>No error was found.</summary>
    Agrees = 0,

    /// <summary>At least one error was found, or a warning in a strict run.</summary>
    Differs = 1,

    /// <summary>The code cannot be read or compiled.</summary>
    Refused = 2,

    /// <summary>No difference was found, but the code threw, crashed or ran out of time.</summary>
    Failed = 3,

    /// <summary>sharpcheck or its installation is at fault.</summary>
    Broken = 4,

    /// <summary>No error was found, but nothing was compared, or something was computed that could not be.</summary>
    Unchecked = 5,
}

/// <summary>The result of a comparison.</summary>
public sealed class Report
{
    private readonly string text;

    internal Report(JsonNode reply)
    {
        var report = reply["report"]!;
        text = (string)reply["text"]!;
        Output = (string?)reply["output"] ?? "";
        Verdict = Enum.Parse<Verdict>((string)report["verdict"]!, ignoreCase: true);
        Message = (string?)report["message"];
        CallsSeen = (long)report["calls"]!["seen"]!;
        CallsCompared = (long)report["calls"]!["compared"]!;
        Findings = [.. report["findings"]!.AsArray().Select(each => new Finding(each!))];
        Accepted = [.. report["accepted"]!.AsArray().Select(each => new Finding(each!))];
        Unchecked = [.. report["unchecked"]!.AsArray().Select(each => new UncheckedCall(each!, (string)report["program"]!))];
    }

    /// <summary>How the comparison ended.</summary>
    public Verdict Verdict { get; }

    /// <summary>Why the code was refused, did not end well or was not checked.</summary>
    public string? Message { get; }

    /// <summary>How many calls into TorchSharp computed or changed something.</summary>
    public long CallsSeen { get; }

    /// <summary>How many of those were compared with PyTorch.</summary>
    public long CallsCompared { get; }

    /// <summary>The errors and the warnings, in the order in which they happened.</summary>
    public IReadOnlyList<Finding> Findings { get; }

    /// <summary>The findings that an option or a comment accepts. They are not in <see cref="Findings"/>.</summary>
    public IReadOnlyList<Finding> Accepted { get; }

    /// <summary>The calls that could not be compared.</summary>
    public IReadOnlyList<UncheckedCall> Unchecked { get; }

    /// <summary>What the code wrote to its standard output.</summary>
    public string Output { get; }

    /// <summary>The text report.</summary>
    public override string ToString() => text;
}
