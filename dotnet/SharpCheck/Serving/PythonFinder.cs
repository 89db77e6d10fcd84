namespace SharpCheck.Serving;

/// <summary>Where Python may be.</summary>
internal static class PythonFinder
{
    private const string Setting = "SHARPCHECK_PYTHON";

    /// <summary>
    /// Starts the server in the first Python that has sharpcheck. <paramref name="start"/> throws
    /// <see cref="OracleException"/> for one that will not do.
    /// </summary>
    public static T First<T>(Func<string, string?> variable, Func<string, T> start)
    {
        List<string> tried = [];
        foreach (var (source, python) in Candidates(variable).DistinctBy(each => each.Python ?? each.Source))
        {
            try
            {
                return python is null ? throw new OracleException(source switch { "PATH" => "it has no python3 or python", PrivateEnvironment.Command => "it has not been run", _ => "not set" })
                    : File.Exists(python) ? start(python)
                    : throw new OracleException("there is no such file");
            }
            catch (OracleException error)
            {
                tried.Add($"  {source}: {(python is null ? "" : python + ": ")}{error.Message}");
            }
        }
        throw new OracleException($"""
            No Python with sharpcheck {PythonServer.Version} was found. These were tried, in order:
            {string.Join('\n', tried)}
            This command of the .NET tool SharpCheck.Record {PythonServer.Version} downloads one into a private folder:
              {PrivateEnvironment.Command}
            To use a Python of your own, install sharpcheck's wheel in it, and set {Setting} to its full path.
            """);
    }

    public static string InCondaEnvironment(string folder) => OperatingSystem.IsWindows() ? Path.Combine(folder, "python.exe") : Path.Combine(folder, "bin", "python");

    public static IEnumerable<string> OnPath(Func<string, string?> variable, params string[] names) =>
        from folder in (variable("PATH") ?? "").Split(Path.PathSeparator, StringSplitOptions.RemoveEmptyEntries)
        from name in names
        let path = Path.GetFullPath(Path.Combine(folder.Trim('"'), Executable(name)))
        where File.Exists(path)
        select path;

    public static string Executable(string name) => OperatingSystem.IsWindows() && !name.EndsWith(".exe", StringComparison.OrdinalIgnoreCase) ? name + ".exe" : name;

    private static IEnumerable<(string Source, string? Python)> Candidates(Func<string, string?> variable)
    {
        if (variable(Setting) is { Length: > 0 } chosen)
        {
            // The user's own choice is never passed over for another Python.
            yield return (Setting, (Path.GetFileName(chosen) == chosen ? OnPath(variable, chosen).FirstOrDefault() : null) ?? Path.GetFullPath(chosen));
            yield break;
        }
        yield return (Setting, null);
        yield return ("VIRTUAL_ENV", variable("VIRTUAL_ENV") is { Length: > 0 } venv ? Path.Combine(venv, OperatingSystem.IsWindows() ? "Scripts" : "bin", Executable("python")) : null);
        yield return ("CONDA_PREFIX", variable("CONDA_PREFIX") is { Length: > 0 } conda ? InCondaEnvironment(conda) : null);
        yield return (PrivateEnvironment.Command, new PrivateEnvironment(variable).Python);
        // pipx and uv put only a link to the command on PATH.
        var besideCommand = OnPath(variable, "sharpcheck")
            .Select(command => Path.Combine(Path.GetDirectoryName(File.ResolveLinkTarget(command, true)?.FullName ?? command)!, Executable("python")));
        var pythons = OnPath(variable, "python3", "python").Concat(besideCommand.Where(File.Exists)).DistinctBy(Path.GetDirectoryName);
        foreach (var python in pythons.DefaultIfEmpty())
        {
            yield return ("PATH", python);
        }
    }
}
