namespace SharpCheck;

/// <summary>Where the code runs.</summary>
public enum CaptureKind
{
    /// <summary>In the checker's process, on Python's libtorch. It is the faster.</summary>
    Shared,

    /// <summary>In a process of its own, on the libtorch that its TorchSharp is built for.</summary>
    Separate,
}

/// <summary>How <see cref="Oracle"/> runs and judges code.</summary>
public sealed record OracleOptions
{
    /// <summary>How many virtual GPUs there are, from 0 to 64. The default is 8.</summary>
    public int? Devices { get; init; }

    /// <summary>Whether to use the machine's own GPUs, in place of virtual ones.</summary>
    public bool RealDevices { get; init; }

    /// <summary>By default it is shared where that can work, and otherwise separate.</summary>
    public CaptureKind? Capture { get; init; }

    /// <summary>Runs the code in this many processes, on torch.distributed.</summary>
    public int? Ranks { get; init; }

    /// <summary>Whether warnings and unchecked calls fail the comparison.</summary>
    public bool Strict { get; init; }

    /// <summary>Whether tensors that pile up in a loop fail the comparison, however small they are.</summary>
    public bool FailOnLeaks { get; init; }

    /// <summary>The bytes of memory that each virtual GPU has. There is no limit by default.</summary>
    public long? GpuMemory { get; init; }

    /// <summary>What is accepted wherever it is found: codes such as <c>SC2001</c>, ids of known differences, or <c>unchecked</c>.</summary>
    public IReadOnlyList<string> Accept { get; init; } = [];

    /// <summary>The time after which the code is stopped. There is no limit by default.</summary>
    public TimeSpan? Timeout { get; init; }

    /// <summary>The command-line arguments of a program that is given by its path.</summary>
    public IReadOnlyList<string> Arguments { get; init; } = [];

    /// <summary>The Python script that the code is a port of. The two are compared step by step.</summary>
    public string? Against { get; init; }

    /// <summary>Pairs modules or parameters with those of <see cref="Against"/>, each as <c>PORT=ORIGINAL</c>.</summary>
    public IReadOnlyList<string> Map { get; init; } = [];
}
