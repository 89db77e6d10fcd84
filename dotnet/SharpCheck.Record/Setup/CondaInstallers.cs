using System.Diagnostics;
using System.Formats.Tar;
using System.IO.Compression;
using SharpCheck.Host.Serving;
using SharpCheck.Serving;

namespace SharpCheck.Record.Setup;

/// <summary>Finds a program that installs from conda-forge. With none on PATH, it downloads pixi from its makers.</summary>
internal static class CondaInstallers
{
    private const string PixiReleases = "https://github.com/prefix-dev/pixi/releases/download/v0.69.0";

    // conda-forge has no PyTorch for Windows on Arm, which runs x64 programs.
    private static readonly Dictionary<string, (string Conda, string Pixi)> Platforms = new()
    {
        ["linux-x64"] = ("linux-64", "x86_64-unknown-linux-musl.tar.gz"),
        ["linux-arm64"] = ("linux-aarch64", "aarch64-unknown-linux-musl.tar.gz"),
        ["osx-x64"] = ("osx-64", "x86_64-apple-darwin.tar.gz"),
        ["osx-arm64"] = ("osx-arm64", "aarch64-apple-darwin.tar.gz"),
        ["win-x64"] = ("win-64", "x86_64-pc-windows-msvc.zip"),
        ["win-arm64"] = ("win-64", "x86_64-pc-windows-msvc.zip"),
    };

    public static ProcessStartInfo Command(PrivateEnvironment environment, string[] packages)
    {
        if (!Platforms.TryGetValue(Tools.Runtime, out var platform))
        {
            throw new RefusalException($"there is no PyTorch for {Tools.Runtime}. Record a trace here, and replay it elsewhere.");
        }
        var pixi = OnPath("pixi");
        if (pixi is null && OnPath("micromamba") is { } micromamba)
        {
            // It refuses a folder that an interrupted run has left. Its downloads are kept elsewhere.
            Array.ForEach(Directory.GetDirectories(environment.Folder, ".pixi"), folder => Directory.Delete(folder, recursive: true));
            return new(micromamba, ["create", "--yes", "--prefix", environment.Prefix, "--platform", platform.Conda, "--override-channels", "--channel", "conda-forge", .. packages]);
        }
        var manifest = Path.Combine(environment.Folder, "pixi.toml");
        File.WriteAllLines(manifest, ["[workspace]", "channels = ['conda-forge']", $"platforms = ['{platform.Conda}']", "[dependencies]", .. packages.Select(AsDependency)]);
        // The user's settings may move pixi's environments elsewhere.
        File.WriteAllText(Path.Combine(Directory.CreateDirectory(Path.Combine(environment.Folder, ".pixi")).FullName, "config.toml"), "detached-environments = false\n");
        return new(pixi ?? Downloaded(environment.Folder, platform.Pixi), ["install", "--manifest-path", manifest]);
    }

    private static string? OnPath(string name) => PythonFinder.OnPath(Environment.GetEnvironmentVariable, name).FirstOrDefault();

    private static string AsDependency(string package) =>
        package.IndexOfAny(['<', '=', '>']) is >= 0 and var at ? $"{package[..at]} = '{package[at..]}'" : $"{package} = '*'";

    /// <summary>PIXI_DOWNLOAD_URL is also how pixi's own installer is sent to a mirror.</summary>
    private static string Downloaded(string folder, string release)
    {
        var (pixi, unpacked) = (Path.Combine(folder, PythonFinder.Executable("pixi")), Path.Combine(folder, "download"));
        if (File.Exists(pixi))
        {
            return pixi;
        }
        var address = Environment.GetEnvironmentVariable("PIXI_DOWNLOAD_URL") is { Length: > 0 } mirror ? mirror : $"{PixiReleases}/pixi-{release}";
        Program.Say($"downloading the installer pixi, from {new Uri(address).Host}");
        try
        {
            using HttpClient client = new() { Timeout = TimeSpan.FromMinutes(10) };
            using MemoryStream archive = new(client.GetByteArrayAsync(address).GetAwaiter().GetResult());
            Directory.CreateDirectory(unpacked);
            if (OperatingSystem.IsWindows())
            {
                ZipFile.ExtractToDirectory(archive, unpacked, overwriteFiles: true);
            }
            else
            {
                TarFile.ExtractToDirectory(new GZipStream(archive, CompressionMode.Decompress), unpacked, overwriteFiles: true);
            }
        }
        catch (Exception error) when (error is HttpRequestException or TaskCanceledException or InvalidDataException)
        {
            throw new RefusalException($"pixi could not be downloaded: {error.Message}\nInstall pixi or micromamba yourself, and run `{PrivateEnvironment.Command}` again.");
        }
        File.Move(Path.Combine(unpacked, Path.GetFileName(pixi)), pixi);
        return pixi;
    }
}
