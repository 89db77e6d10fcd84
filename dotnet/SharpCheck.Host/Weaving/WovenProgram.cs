using SharpCheck.Host.Compiling;

namespace SharpCheck.Host.Weaving;

/// <summary>A program that is ready to run. The compiler process saves it in a folder, and workers load it from there.</summary>
internal sealed record WovenProgram(Image Image, IReadOnlyList<byte[]> Libraries, IReadOnlyList<CallSite> Sites)
{
    public string Folder { get; init; } = "";

    /// <summary>The program's, and then those of its libraries.</summary>
    public IReadOnlyList<string> Names { get; init; } = [];

    public static WovenProgram Load(string folder) => new(
        File.Exists(Path.Combine(folder, "program.dll"))
            ? new(File.ReadAllBytes(Path.Combine(folder, "program.dll")), File.ReadAllBytes(Path.Combine(folder, "Program.pdb")))
            : new([], []),
        [.. Directory.GetFiles(folder, "library*.dll").Order().Select(File.ReadAllBytes)],
        Json.Read<List<CallSite>>(File.ReadAllText(Path.Combine(folder, "sites.json"))))
    { Folder = folder };

    public void Save(string folder)
    {
        List<WovenFile> files = [new(Names[0], "program.dll")];
        File.WriteAllBytes(Path.Combine(folder, "program.dll"), Image.Assembly);
        File.WriteAllBytes(Path.Combine(folder, "Program.pdb"), Image.Symbols);
        foreach (var (index, library) in Libraries.Index())
        {
            files.Add(new(Names[index + 1], $"library{index:D4}.dll"));
            File.WriteAllBytes(Path.Combine(folder, files[^1].Path), library);
        }
        File.WriteAllText(Path.Combine(folder, "sites.json"), Json.Write(Sites));
        new ProgramLayout(files, null).Save(folder);
    }
}
