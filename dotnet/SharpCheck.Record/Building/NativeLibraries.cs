using SharpCheck.Host.Packages;
using SharpCheck.Host.Serving;

namespace SharpCheck.Record.Building;

/// <summary>Finds TorchSharp's native library, and the libtorch that it runs on.</summary>
internal static class NativeLibraries
{
    // The hash of GLIBCXX_3.4.32 in an ELF file's list of needed versions, and the flags that follow it.
    private static readonly byte[] NeedsNewLibstdcxx = [0x42, 0xf8, 0x97, 0x02, 0, 0];
    private const byte Weak = 2;

    /// <summary>Those of an application for this system, the most particular first.</summary>
    public static List<string> Of(string home) =>
    [
        .. new[] { Tools.Runtime, Tools.Runtime.Split('-')[0] }.Select(runtime => Path.Combine(home, "runtimes", runtime, "native")).Append(home)
            .Where(Directory.Exists).SelectMany(folder => Directory.GetFiles(folder, FileName("*"))),
    ];

    /// <summary>What must be loaded first, in this order. A program that brings no libtorch gets NuGet's for the CPU.</summary>
    public static string[] Libtorch(BuiltProgram program)
    {
        var folder = Path.GetDirectoryName(Find(program, "torch_cpu")) ?? Fetched(program.Version.LibtorchPackage);
        // On macOS they name each other by the folders of the machine that built them.
        return [.. new[] { "omp", "c10", "torch_cpu", "torch_cuda", "torch" }.Select(name => Path.Combine(folder, FileName(name))).Where(File.Exists), .. program.Preloaded];
    }

    /// <summary>
    /// The one for Linux asks for a libstdc++ that Ubuntu 22.04 and Debian 12 lack, for a symbol that it never calls. So
    /// a copy in the folder has that demand made optional.
    /// </summary>
    public static string TorchSharp(BuiltProgram program, string folder)
    {
        var path = Find(program, "LibTorchSharp") ?? throw new RefusalException($"TorchSharp {program.Version.Version} has no native library for {Tools.Runtime}.");
        var image = OperatingSystem.IsLinux() ? File.ReadAllBytes(path) : [];
        if (image.IndexOf("GLIBCXX_3.4.32"u8) < 0)
        {
            return path;
        }
        image[image.IndexOf(NeedsNewLibstdcxx) + sizeof(uint)] = Weak;
        File.WriteAllBytes(path = Path.Combine(folder, Path.GetFileName(path)), image);
        return path;
    }

    private static string? Find(BuiltProgram program, string name) => program.Natives.FirstOrDefault(path => Path.GetFileName(path) == FileName(name));

    private static string FileName(string name) => OperatingSystem.IsWindows() ? $"{name}.dll" : OperatingSystem.IsMacOS() ? $"lib{name}.dylib" : $"lib{name}.so";

    private static string Fetched(string version)
    {
        InstallRequest request = new($"libtorch-cpu-{Tools.Runtime}", version, Fetch: false, Tools.Sdk, Environment.CurrentDirectory);
        if (PackageInstaller.Serve(request) is not { } package)
        {
            Program.Say($"fetching {request.Id} {version} into NuGet's cache, once.");
            package = PackageInstaller.Serve(request with { Fetch = true })!;
        }
        return Path.Combine(package, "runtimes", Tools.Runtime, "native");
    }
}
