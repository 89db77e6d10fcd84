using SharpCheck.Host.Compiling;

namespace SharpCheck.Host.Weaving;

/// <summary>A program that is ready to run. The compiler process saves it in a folder, and workers load it from there.</summary>
/// <param name="Names">The program's, and then those of its libraries.</param>
internal sealed record WovenProgram(Image Image, IReadOnlyList<byte[]> Libraries, IReadOnlyList<CallSite> Sites, IReadOnlyList<string> Names)
{
    public void Save(string folder)
    {
        var files = Names.Select(name => new WovenFile(name, $"{name}.dll")).ToList();
        foreach (var (file, image) in files.Zip(Libraries.Prepend(Image.Assembly)))
        {
            File.WriteAllBytes(Path.Combine(folder, file.Path), image);
        }
        // Stack traces have lines only if the symbols have the name that the image gives them.
        File.WriteAllBytes(Path.Combine(folder, $"{Names[0]}.pdb"), Image.Symbols);
        SavedSites.Save(folder, Sites);
        new ProgramLayout(files, null).Save(folder);
    }
}
