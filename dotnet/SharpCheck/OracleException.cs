namespace SharpCheck;

/// <summary>The code could not be shown to agree with PyTorch. The message says why.</summary>
public class OracleException : Exception
{
    internal OracleException(string message)
        : base(message)
    {
    }

    internal OracleException(Report report, Exception? cause)
        : base(report.ToString(), cause) => Report = report;

    /// <summary>Null if the code was never sent to a worker.</summary>
    public virtual Report? Report { get; }
}

/// <summary>TorchSharp and PyTorch differ. The message is the text report.</summary>
public sealed class DifferenceException : OracleException
{
    internal DifferenceException(Report report)
        : base(report, null) => Report = report;

    /// <summary>The differences, as data.</summary>
    public override Report Report { get; }
}
