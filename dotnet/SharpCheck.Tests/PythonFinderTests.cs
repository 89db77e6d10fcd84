using SharpCheck.Serving;
using Xunit;

namespace SharpCheck.Tests;

public sealed class PythonFinderTests : IDisposable
{
    private readonly string root = Directory.CreateTempSubdirectory().FullName;
    private readonly Dictionary<string, string> variables = [];

    public PythonFinderTests() => variables["SHARPCHECK_HOME"] = root;

    public void Dispose() => Directory.Delete(root, recursive: true);

    [Fact]
    public void The_setting_comes_first_then_the_environment_then_the_path()
    {
        string[] names = ["SHARPCHECK_PYTHON", "VIRTUAL_ENV", "CONDA_PREFIX", "PATH"];
        var pythons = Array.ConvertAll(names, name => Script($"{name}/bin/python", ""));
        foreach (var (name, value) in names.Zip([pythons[0], $"{root}/VIRTUAL_ENV", $"{root}/CONDA_PREFIX", $"/nowhere:{root}/PATH/bin"]))
        {
            variables[name] = value;
        }

        foreach (var (name, python) in names.Zip(pythons))
        {
            Assert.Equal(python, PythonFinder.First(variables.GetValueOrDefault, found => found));
            variables.Remove(name);
        }
    }

    [Fact]
    public void The_private_environment_comes_before_the_path_once_its_set_up_has_ended()
    {
        var (own, onPath) = (Script($"{PythonServer.Version}/.pixi/envs/default/bin/python", ""), Script("bin/python", ""));
        variables["PATH"] = $"{root}/bin";
        Assert.Equal(onPath, PythonFinder.First(variables.GetValueOrDefault, found => found));

        File.WriteAllText(new PrivateEnvironment(variables.GetValueOrDefault).Receipt, "");

        Assert.Equal(own, PythonFinder.First(variables.GetValueOrDefault, found => found));
    }

    [Fact]
    public void The_error_lists_each_place_and_how_to_install()
    {
        Script("venv/bin/python", "echo \"No module named 'sharpcheck'\" >&2; exit 1");
        Script("old/python3", "echo sharpcheck serves 0.0.1; exec cat");
        Script("tools/sharpcheck/python", "echo something else >&2");
        File.CreateSymbolicLink($"{root}/old/sharpcheck", Script("tools/sharpcheck/sharpcheck", ""));
        (variables["VIRTUAL_ENV"], variables["PATH"]) = ($"{root}/venv", $"{root}/old");

        var message = Failure();

        Assert.Contains(
            $"""
              SHARPCHECK_PYTHON: not set
              VIRTUAL_ENV: {root}/venv/bin/python: sharpcheck is not installed there
              CONDA_PREFIX: not set
              sharpcheck-record setup: it has not been run
              PATH: {root}/old/python3: it has sharpcheck 0.0.1
              PATH: {root}/tools/sharpcheck/python: something else
            """,
            message);
        Assert.Contains("\n  sharpcheck-record setup\n", message);
    }

    [Fact]
    public void A_wrong_setting_is_not_passed_over()
    {
        (variables["SHARPCHECK_PYTHON"], variables["PATH"]) = ($"{root}/missing", Environment.GetEnvironmentVariable("PATH")!);

        Assert.Contains($"SHARPCHECK_PYTHON: {root}/missing: there is no such file\nThis command", Failure());
    }

    [Fact]
    public void A_server_that_dies_fails_its_request()
    {
        var server = PythonServer.Start(Script("python", $"echo sharpcheck serves {PythonServer.Version}; read request; printf '{{\"id'"));

        Assert.Contains("ended before it answered", Assert.Throws<OracleException>(() => server.Ask([])).Message);
    }

    private string Failure() => Assert.Throws<OracleException>(() => PythonFinder.First(variables.GetValueOrDefault, PythonServer.Start)).Message;

    private string Script(string name, string commands)
    {
        var path = Path.Combine(root, name);
        Directory.CreateDirectory(Path.GetDirectoryName(path)!);
        File.WriteAllText(path, $"#!/bin/sh\n{commands}\n");
        if (OperatingSystem.IsLinux())
        {
            File.SetUnixFileMode(path, UnixFileMode.UserRead | UnixFileMode.UserExecute);
        }
        return path;
    }
}
