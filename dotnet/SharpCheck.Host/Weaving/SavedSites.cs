using System.Collections;

namespace SharpCheck.Host.Weaving;

/// <summary>A JSON array with one site on each line. One test reaches few of a suite's sites, so each is read when it is needed.</summary>
internal sealed class SavedSites(string folder) : IReadOnlyList<CallSite>
{
    private const string FileName = "sites.json";
    private readonly string[] lines = File.ReadAllLines(Path.Combine(folder, FileName))[1..^1];
    private CallSite?[]? read;

    public int Count => lines.Length;

    public CallSite this[int index] =>
        LazyInitializer.EnsureInitialized(ref read, () => new CallSite?[Count])[index] ??= Json.Read<CallSite>(lines[index].TrimEnd(','));

    public static void Save(string folder, IEnumerable<CallSite> sites) =>
        File.WriteAllText(Path.Combine(folder, FileName), $"[\n{string.Join(",\n", sites.Select(Json.Write))}\n]\n");

    public IEnumerator<CallSite> GetEnumerator() => Enumerable.Range(0, Count).Select(index => this[index]).GetEnumerator();

    IEnumerator IEnumerable.GetEnumerator() => GetEnumerator();
}
