using System.Diagnostics;
using System.Text.Json.Nodes;
using System.Text.RegularExpressions;
using SharpCheck.Host.Serving;

namespace SharpCheck.Record.Building;

/// <summary>Builds a project, or a file that names its packages, where <c>dotnet run</c> would.</summary>
internal static partial class ProjectBuilder
{
    public static string AssemblyOf(string project)
    {
        Program.Say($"building {project}");
        var (assembly, frameworks) = Build(project, "-getProperty:TargetPath,TargetFrameworks");
        var newest = frameworks.Split(';', StringSplitOptions.TrimEntries).Where(name => Modern().IsMatch(name)).MaxBy(name => int.Parse(Modern().Match(name).Groups[1].Value));
        return assembly != "" ? assembly
            : newest is not null ? Build(project, "-getProperty:TargetPath,TargetFrameworks", "--framework", newest).Assembly
            : throw new RefusalException($"{project} targets {frameworks}, which cannot be recorded. Add net8.0 or later.");
    }

    private static (string Assembly, string Frameworks) Build(string project, params string[] options)
    {
        // A file is otherwise built for ahead-of-time compiling, which switches off what the instrumented code needs.
        string[] settings = ["-property:DebugType=portable", "-property:PublishAot=false", "--disable-build-servers", "-target:Build"];
        var path = Path.GetFullPath(project);
        ProcessStartInfo start = new(Tools.Dotnet, ["build", path, .. settings, .. options]) { RedirectStandardOutput = true, WorkingDirectory = Path.GetDirectoryName(path) };
        start.Environment["DOTNET_NOLOGO"] = "1";
        using var process = Process.Start(start)!;
        var output = process.StandardOutput.ReadToEnd();
        process.WaitForExit();
        if (process.ExitCode != 0 || Answer().Match(output) is not { Success: true } answer)
        {
            throw new RefusalException($"{project} does not build.\n{Answer().Replace(output, "")}".TrimEnd());
        }
        var properties = JsonNode.Parse(answer.Value)!["Properties"]!;
        return ((string)properties["TargetPath"]!, (string)properties["TargetFrameworks"]!);
    }

    [GeneratedRegex(@"^net(\d+)\.0")]
    private static partial Regex Modern();

    [GeneratedRegex(@"^\{\s*""Properties"".*^\}", RegexOptions.Multiline | RegexOptions.Singleline)]
    private static partial Regex Answer();
}
