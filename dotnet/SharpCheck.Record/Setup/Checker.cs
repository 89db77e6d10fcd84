using System.Diagnostics;
using SharpCheck.Host.Serving;
using SharpCheck.Serving;

namespace SharpCheck.Record.Setup;

/// <summary>Runs sharpcheck's own commands in the private environment.</summary>
internal static class Checker
{
    public static int Run(string[] arguments) => new PrivateEnvironment(Environment.GetEnvironmentVariable).Python is { } python && File.Exists(python)
        ? Tools.Run(Module(python, "sharpcheck", arguments))
        : throw new RefusalException($"`{arguments[0]}` needs Python and PyTorch. Run `{PrivateEnvironment.Command}` once, which downloads them.");

    /// <summary>Apart from the user's other Pythons, and from the files in the current folder.</summary>
    public static ProcessStartInfo Module(string python, string name, params string[] arguments) =>
        new(python, ["-m", name, .. arguments]) { Environment = { ["PATH"] = PythonServer.PathWithDotnet, ["PYTHONSAFEPATH"] = "1", ["PYTHONNOUSERSITE"] = "1", ["PYTHONHOME"] = null, ["PYTHONPATH"] = null } };
}
