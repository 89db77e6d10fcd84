using System.Collections;
using System.Text.Json;

namespace SharpCheck.Host.Weaving;

/// <summary>A JSON array with one site on each line. One test reaches few of a suite's sites, so each is read when it is needed.</summary>
internal sealed class SavedSites(string folder) : IReadOnlyList<CallSite>
{
    private const string FileName = "sites.json";
    private readonly string[] lines = File.ReadAllLines(Path.Combine(folder, FileName))[1..^1];
    private CallSite?[]? read;

    public int Count => lines.Length;

    public CallSite this[int index] =>
        LazyInitializer.EnsureInitialized(ref read, () => new CallSite?[Count])[index] ??= Parse(lines[index].TrimEnd(','));

    public static void Save(string folder, IEnumerable<CallSite> sites) =>
        File.WriteAllText(Path.Combine(folder, FileName), $"[\n{string.Join(",\n", sites.Select(Json.Write))}\n]\n");

    public IEnumerator<CallSite> GetEnumerator() => Enumerable.Range(0, Count).Select(index => this[index]).GetEnumerator();

    IEnumerator IEnumerable.GetEnumerator() => GetEnumerator();

    /// <summary>What is for Python alone, such as the defaults, is left out.</summary>
    private static CallSite Parse(string json)
    {
        using var document = JsonDocument.Parse(json);
        var site = document.RootElement;
        List<SiteParameter> parameters = [];
        foreach (var each in site.GetProperty("parameters").EnumerateArray())
        {
            bool? omitted = each.GetProperty("omitted") is { ValueKind: not JsonValueKind.Null } known ? known.GetBoolean() : null;
            parameters.Add(new(Text(each, "name"), Text(each, "type"), each.GetProperty("optional").GetBoolean(), omitted, null, each.GetProperty("by_ref").GetBoolean()));
        }
        var kind = (SiteKind)Enum.Parse(typeof(SiteKind), Text(site, "kind").Replace("_", ""), ignoreCase: true);
        var (line, column) = (site.GetProperty("line").GetInt32(), site.GetProperty("column").GetInt32());
        return new(line, column, Text(site, "type"), Text(site, "name"), kind, parameters, Text(site, "returns")) { File = Text(site, "file") };

        static string Text(JsonElement owner, string name) => owner.GetProperty(name).GetString()!;
    }
}
