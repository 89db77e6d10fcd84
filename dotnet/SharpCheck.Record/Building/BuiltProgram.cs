using SharpCheck.Host.Compiling.Repairing;
using SharpCheck.Host.Running;
using SharpCheck.Host.Serving;

namespace SharpCheck.Record.Building;

/// <summary>A program that has been woven into a folder, and what it runs on.</summary>
/// <param name="Natives">The libraries that it brings for this system.</param>
/// <param name="Sources">The text of each file, by the name that its sites carry.</param>
internal sealed record BuiltProgram(string Name, string TorchSharp, IReadOnlyList<string> Natives, IReadOnlyDictionary<string, string> Sources)
{
    public IReadOnlyList<string> References { get; init; } = [];

    /// <summary>Native libraries that its process would not find by itself.</summary>
    public IReadOnlyList<string> Preloaded { get; init; } = [];

    public IReadOnlyList<Repair> Repairs { get; init; } = [];

    public IReadOnlyList<(string File, string Message)> WithoutSource { get; init; } = [];

    /// <summary>The shared frameworks that it needs beside .NET's own, such as that of Windows Forms.</summary>
    public IReadOnlyList<string> Frameworks { get; init; } = [];

    public TorchSharpBuild Version => TorchSharpInspector.Serve(TorchSharp) ?? throw new RefusalException($"{TorchSharp} is not TorchSharp. Build the program again.");

    public static BuiltProgram Of(string path, string folder)
    {
        if (Directory.Exists(path))
        {
            path = Directory.GetFiles(path, "*.??proj") is [var only] ? only : throw new RefusalException($"{path} does not hold exactly one project. Give its file.");
        }
        return Path.GetExtension(path).ToLowerInvariant() switch
        {
            _ when !File.Exists(path) => throw new RefusalException($"there is no file {path}. Check the path."),
            ".cs" => SourceProgram.Build(path, folder),
            ".csproj" or ".fsproj" or ".vbproj" => AssemblyProgram.Build(path, ProjectBuilder.AssemblyOf(path), folder),
            ".dll" => AssemblyProgram.Build(path, Path.GetFullPath(path), folder),
            ".exe" when File.Exists(Path.ChangeExtension(path, ".dll")) => Of(Path.ChangeExtension(path, ".dll"), folder),
            _ => throw new RefusalException($"{path} cannot be recorded. Give a .cs file, one project, or a built .dll."),
        };
    }
}
