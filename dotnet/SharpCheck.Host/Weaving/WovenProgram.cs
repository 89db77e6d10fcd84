using SharpCheck.Host.Compiling;

namespace SharpCheck.Host.Weaving;

/// <summary>A program that is ready to run. The compiler process saves it in a folder, and workers load it from there.</summary>
internal sealed record WovenProgram(Image Image, IReadOnlyList<byte[]> Libraries, IReadOnlyList<CallSite> Sites)
{
    public static WovenProgram Load(string folder) => new(
        new(File.ReadAllBytes(Path.Combine(folder, "program.dll")), File.ReadAllBytes(Path.Combine(folder, "program.pdb"))),
        [.. Directory.GetFiles(folder, "library*.dll").Order().Select(File.ReadAllBytes)],
        Json.Read<List<CallSite>>(File.ReadAllText(Path.Combine(folder, "sites.json"))));

    public void Save(string folder)
    {
        File.WriteAllBytes(Path.Combine(folder, "program.dll"), Image.Assembly);
        File.WriteAllBytes(Path.Combine(folder, "program.pdb"), Image.Symbols);
        foreach (var (index, library) in Libraries.Index())
        {
            File.WriteAllBytes(Path.Combine(folder, $"library{index:D4}.dll"), library);
        }
        File.WriteAllText(Path.Combine(folder, "sites.json"), Json.Write(Sites));
    }
}
