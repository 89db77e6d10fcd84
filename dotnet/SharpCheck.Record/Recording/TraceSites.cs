using System.Text.Json.Nodes;

namespace SharpCheck.Record.Recording;

/// <summary>One of the woven program's sites, at one place and for one class of receiver.</summary>
internal sealed record Site(long Number, string File, long Line, long Column, string Type, string Name, bool HasReceiver, string ReceiverType);

/// <summary>Writes each site in full the first time, and then by its number.</summary>
internal sealed class TraceSites(string folder, PathShortener paths)
{
    private readonly JsonArray woven = JsonNode.Parse(File.ReadAllBytes(Path.Combine(folder, "sites.json")))!.AsArray();
    private readonly List<JsonNode> late = [];
    private readonly Dictionary<Site, int> numbers = [];

    /// <summary>Those that the events name, as the program's sources are named.</summary>
    public HashSet<string> Files { get; } = [];

    public void AddLate(string json) => late.Add(JsonNode.Parse(json)!);

    /// <param name="anchor">Where the program called the code, with no source, that the site is in.</param>
    /// <param name="firstType">That of the first argument, if it is an object.</param>
    public Site Of(long number, object? anchor, string? firstType)
    {
        var site = Described(number);
        var (type, hasReceiver) = ((string)site["type"]!, (string?)site["kind"] is "virtual" or "direct");
        var (file, line, column) = TraceValues.Parts(anchor) is [string inFile, long atLine, long atColumn] ? (inFile, atLine, atColumn)
            : ((string)site["file"]!, (long)site["line"]!, (long)site["column"]!);
        var isOnReceiver = hasReceiver || type.EndsWith(".ModuleExtensionMethods", StringComparison.Ordinal);
        return new(number, file, line, column, type, (string)site["name"]!, hasReceiver, isOnReceiver ? firstType ?? "" : "");
    }

    public object Written(Site site) => numbers.TryAdd(site, numbers.Count)
        ? new Fields(Described(site.Number).AsObject().Select(each => KeyValuePair.Create(each.Key, (object?)each.Value)))
            .With("file line column type receiver_type", NameOf(site.File), site.Line, site.Column, site.Type, site.ReceiverType)
        : numbers[site];

    public string? NameOf(string? file)
    {
        Files.UnionWith(file is null ? [] : [file]);
        return file is null ? null : paths.NameOf(file);
    }

    private JsonNode Described(long number) => number < 0 ? late[~(int)number] : woven[(int)number]!;
}
