using System.Text.Json;

namespace SharpCheck.Host.Weaving;

/// <summary>Where a worker finds the parts of a program. Assemblies go by their simple names.</summary>
/// <param name="Woven">The rewritten assemblies, relative to the saved folder. The program comes first.</param>
/// <param name="App">Null for a program that was compiled from one file.</param>
internal sealed record ProgramLayout(IReadOnlyList<WovenFile> Woven, AppFiles? App)
{
    private const string FileName = "layout.json";

    public static ProgramLayout Load(string folder) => Parse(File.ReadAllText(Path.Combine(folder, FileName)));

    public static ProgramLayout Parse(string json)
    {
        using var document = JsonDocument.Parse(json);
        List<WovenFile> woven = [];
        foreach (var file in document.RootElement.GetProperty("woven").EnumerateArray())
        {
            woven.Add(new(file.GetProperty("name").GetString()!, file.GetProperty("path").GetString()!));
        }
        var app = document.RootElement.GetProperty("app");
        return new(woven, app.ValueKind == JsonValueKind.Null ? null : Json.Read<AppFiles>(app.GetRawText()));
    }

    public void Save(string folder) => File.WriteAllText(Path.Combine(folder, FileName), Json.Write(this));
}

internal sealed record WovenFile(string Name, string Path);

/// <summary>A built application, as .NET's own host would see it.</summary>
/// <param name="Settings">The <c>configProperties</c> of its runtimeconfig.json.</param>
internal sealed record AppFiles(string Assembly, Dictionary<string, string> Managed, string[] Native, Dictionary<string, string> Settings);
