namespace SharpCheck.Serving;

/// <summary>Where Python may be. This is all that the package knows of the operating system.</summary>
internal static class PythonFinder
{
    private const string Setting = "SHARPCHECK_PYTHON";

    /// <summary>
    /// Starts the server in the first Python that has sharpcheck. <paramref name="start"/> throws
    /// <see cref="OracleException"/> for one that will not do.
    /// </summary>
    public static T First<T>(Func<string, string?> variable, Func<string, T> start)
    {
        if (!OperatingSystem.IsLinux())
        {
            throw new OracleException("sharpcheck runs on Linux x64 only. On Windows, run `dotnet test` inside WSL.");
        }
        List<string> tried = [];
        foreach (var (source, python) in Candidates(variable).DistinctBy(each => each.Python ?? each.Source))
        {
            try
            {
                return python is null ? throw new OracleException(source == "PATH" ? "it has no python3 or python" : "not set")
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
            Install it in Python 3.12 or 3.13, from the wheel that goes with this package:
              python3 -m venv .venv && .venv/bin/pip install sharpcheck-{PythonServer.Version}-*.whl
            Then activate that environment, or set {Setting} to the full path of .venv/bin/python.
            """);
    }

    private static IEnumerable<(string Source, string? Python)> Candidates(Func<string, string?> variable)
    {
        if (variable(Setting) is { Length: > 0 } chosen)
        {
            // The user's own choice is never passed over for another Python.
            yield return (Setting, (chosen.Contains('/') ? null : OnPath(chosen).FirstOrDefault()) ?? Path.GetFullPath(chosen));
            yield break;
        }
        yield return (Setting, null);
        foreach (var name in new[] { "VIRTUAL_ENV", "CONDA_PREFIX" })
        {
            yield return (name, variable(name) is { Length: > 0 } folder ? Path.Combine(folder, "bin", "python") : null);
        }
        // pipx and uv put only a link to the command on PATH.
        var besideCommand = OnPath("sharpcheck")
            .Select(command => Path.Combine(Path.GetDirectoryName(File.ResolveLinkTarget(command, true)?.FullName ?? command)!, "python"));
        var pythons = OnPath("python3", "python").Concat(besideCommand.Where(File.Exists)).DistinctBy(Path.GetDirectoryName);
        foreach (var python in pythons.DefaultIfEmpty())
        {
            yield return ("PATH", python);
        }

        IEnumerable<string> OnPath(params string[] names) =>
            (variable("PATH") ?? "").Split(Path.PathSeparator, StringSplitOptions.RemoveEmptyEntries)
                .SelectMany(folder => names.Select(name => Path.GetFullPath(Path.Combine(folder, name))))
                .Where(File.Exists);
    }
}
