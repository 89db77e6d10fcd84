using System.Diagnostics;
using System.IO.Compression;
using System.Security.Cryptography;
using System.Text.RegularExpressions;
using SharpCheck.Host.Serving;
using SharpCheck.Serving;

namespace SharpCheck.Record.Setup;

/// <summary>Makes the private environment from conda-forge, and installs in it the wheel that this tool carries. Each step can be repeated.</summary>
internal static partial class Installer
{
    // Virtual GPUs and the shared capture are built for this torch.
    private static readonly string[] Pinned = ["python=3.12", "pytorch-cpu=2.10.0", "torchvision", "pip"];

    public static ExitCode SetUp()
    {
        PrivateEnvironment environment = new(Environment.GetEnvironmentVariable);
        var (wheel, python) = (Wheel(), PythonFinder.InCondaEnvironment(environment.Prefix));
        var receipt = Convert.ToHexString(SHA256.HashData(File.ReadAllBytes(wheel)));
        Directory.CreateDirectory(environment.Folder);
        using var alone = Lock(environment);
        if (environment.Python is null || !File.Exists(python) || File.ReadAllText(environment.Receipt) != receipt)
        {
            File.Delete(environment.Receipt);
            Step($"1 of 3: downloading Python and PyTorch for the CPU into {environment.Folder}", CondaInstallers.Command(environment, [.. Pinned, .. NeedsOf(wheel)]));
            Step($"2 of 3: installing {Path.GetFileName(wheel)}", Checker.Module(python, "pip", "--isolated", "install", "--quiet", "--no-index", "--no-deps", "--force-reinstall", "--root-user-action=ignore", wheel));
            Step("3 of 3: trying it", Checker.Module(python, "sharpcheck", "doctor"));
            File.WriteAllText(environment.Receipt, receipt);
        }
        Program.Say($"sharpcheck {PythonServer.Version} is set up in {environment.Folder}. `dotnet test` finds it there, and `sharpcheck-record compare PROGRAM` checks a program.");
        return ExitCode.Done;
    }

    private static void Step(string title, ProcessStartInfo start)
    {
        Program.Say(title);
        if (Tools.Run(start) is not 0 and var exitCode)
        {
            throw new RefusalException($"{Path.GetFileNameWithoutExtension(start.FileName)} ended with exit code {exitCode}, for the reason above. Run `{PrivateEnvironment.Command}` again to go on.");
        }
    }

    private static FileStream Lock(PrivateEnvironment environment)
    {
        try
        {
            return new(Path.Combine(environment.Folder, "lock"), FileMode.OpenOrCreate, FileAccess.Write, FileShare.None);
        }
        catch (IOException error)
        {
            throw new RefusalException($"another set-up seems to be running. Wait for it. {error.Message}");
        }
    }

    /// <summary>The one with virtual GPUs, where it can run.</summary>
    private static string Wheel()
    {
        var wheels = Directory.EnumerateDirectories(AppContext.BaseDirectory, "wheels").SelectMany(Directory.EnumerateFiles).ToList();
        return wheels.Find(name => Tools.Runtime == "linux-x64" && name.EndsWith("x86_64.whl", StringComparison.Ordinal))
            ?? wheels.Find(name => name.EndsWith("-none-any.whl", StringComparison.Ordinal))
            ?? throw new RefusalException("this build of the tool has no wheel. Install the one that `pixi run package` makes.");
    }

    /// <summary>conda-forge has each under the same name, but for torch.</summary>
    private static List<string> NeedsOf(string wheel)
    {
        using var archive = ZipFile.OpenRead(wheel);
        using StreamReader metadata = new(archive.Entries.Single(entry => entry.FullName.EndsWith(".dist-info/METADATA", StringComparison.Ordinal)).Open());
        return [.. Requirement().Matches(metadata.ReadToEnd()).Select(found => found.Groups[1].Value).Where(need => !need.StartsWith("torch", StringComparison.Ordinal))];
    }

    [GeneratedRegex(@"^Requires-Dist: ([^;\s]+)\r?$", RegexOptions.Multiline)]
    private static partial Regex Requirement();
}
