namespace SharpCheck.Serving;

/// <summary>The folder in which <c>sharpcheck-record setup</c> puts Python, for this version of sharpcheck.</summary>
internal sealed class PrivateEnvironment(Func<string, string?> variable)
{
    public const string Command = "sharpcheck-record setup";

    public string Folder { get; } = Path.GetFullPath(Path.Combine(
        variable("SHARPCHECK_HOME") is { Length: > 0 } chosen ? chosen
            : Path.Combine(Environment.GetFolderPath(Environment.SpecialFolder.LocalApplicationData, Environment.SpecialFolderOption.DoNotVerify), "sharpcheck"),
        PythonServer.Version));

    /// <summary>Where pixi puts it.</summary>
    public string Prefix => Path.Combine(Folder, ".pixi", "envs", "default");

    /// <summary>It is written last, and names what has been installed.</summary>
    public string Receipt => Path.Combine(Folder, "installed");

    /// <summary>Null until a set-up has run to its end.</summary>
    public string? Python => File.Exists(Receipt) ? PythonFinder.InCondaEnvironment(Prefix) : null;
}
