using System.Diagnostics;
using System.Runtime.InteropServices;
using SharpCheck.Host.Serving;
using SharpCheck.Serving;

namespace SharpCheck.Record;

/// <summary>The .NET that runs this tool, and other programs.</summary>
internal static class Tools
{
    private static readonly string Root = Path.GetFullPath("../../..", RuntimeEnvironment.GetRuntimeDirectory());

    public static string Dotnet { get; } = Path.Combine(Root, PythonFinder.Executable("dotnet"));

    /// <summary>As NuGet names it. .NET's own answer may name a distribution.</summary>
    public static string Runtime { get; } = $"{(OperatingSystem.IsWindows() ? "win" : OperatingSystem.IsMacOS() ? "osx" : "linux")}-{RuntimeInformation.ProcessArchitecture.ToString().ToLowerInvariant()}";

    public static string Sdk =>
        Directory.EnumerateDirectories(Root, "sdk").SelectMany(sdks => Directory.EnumerateDirectories(sdks, $"{Environment.Version.Major}.*")).Max()
        ?? throw new RefusalException($"this needs the .NET {Environment.Version.Major} SDK, which {Root} does not have. Install it.");

    /// <summary>Its exit code. Ctrl-C is left to it, so that it can clean up before this process goes on.</summary>
    public static int Run(ProcessStartInfo start)
    {
        using var waiting = PosixSignalRegistration.Create(PosixSignal.SIGINT, signal => signal.Cancel = true);
        using var process = Process.Start(start)!;
        process.WaitForExit();
        return process.ExitCode;
    }
}
