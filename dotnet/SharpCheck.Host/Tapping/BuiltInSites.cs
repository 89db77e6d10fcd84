using SharpCheck.Host.Weaving;

namespace SharpCheck.Host.Tapping;

/// <summary>The calls that are reported from code that is not woven. Every program's list of sites begins with these.</summary>
internal static class BuiltInSites
{
    public const int Collate = 0;
    public const int Fetch = 1;
    public const int NextBatch = 2;
    public const int NextElement = 3;
    public const int DeviceText = 4;
    public const int EndScope = 5;
    private const int FirstNews = 6;
    private const int FirstModuleCall = 9;

    public static IReadOnlyList<CallSite> All { get; } =
    [
        new(0, 0, "TorchSharp.Modules.DataLoader", "collate", SiteKind.Direct, [Required("indices", "Int64[]"), Required("samples", "IEnumerable")], "Object"),
        new(0, 0, "TorchSharp.Modules.DataLoader", "fetch", SiteKind.Direct, [Required("indices", "Int64[]"), Required("samples", "IEnumerable")], "Object"),
        new(0, 0, "TorchSharp.Modules.DataLoader", "MoveNext", SiteKind.Direct, [Required("epoch"), Required("indices"), Required("exhausted"), Required("program_threw")], "Int32"),
        new(0, 0, Elements.Accessor, "MoveNext", SiteKind.Direct, [Required("position", "Int64")], "Object"),
        new(0, 0, "TorchSharp.torch.Device", "ToString", SiteKind.Direct, [], "String"),
        new(0, 0, "TorchSharp.DisposeScope", "Dispose", SiteKind.Direct, [], "Void"),
        News(DistributedNews.Received, "tensors"),
        News(DistributedNews.Wrapped, "wrapper", "id", "parameters"),
        News(DistributedNews.Forwarded, "id", "averages"),
        Call("input"),
        Call("input1", "input2"),
        Call("input1", "input2", "input3"),
    ];

    public static int Of(DistributedNews news) => FirstNews + (int)news;

    public static int ModuleCall(int inputs) => FirstModuleCall + inputs - 1;

    private static SiteParameter Required(string name, string type = "Object") => new(name, type, false, false, null, false);

    private static CallSite News(DistributedNews news, params string[] names) =>
        new(0, 0, "SharpCheck.Distributed", news.ToString(), SiteKind.Static, [.. names.Select(name => Required(name))], "Void");

    private static CallSite Call(params string[] names) =>
        new(0, 0, "TorchSharp.torch.nn.Module", "call", SiteKind.Virtual, [.. names.Select(name => Required(name))], "Object");
}
