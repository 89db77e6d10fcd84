using SharpCheck.Host.Weaving;

namespace SharpCheck.Host.Tapping.LateBinding;

/// <summary>The sites of calls whose targets are known only at run time. Their numbers count down from -1.</summary>
internal static class LateSites
{
    private static readonly Lock Adding = new();
    private static readonly Dictionary<string, int> Numbers = [];
    private static volatile (CallSite Site, string Json)[] all = [];

    public static int Count => all.Length;

    public static CallSite At(int siteId) => all[~siteId].Site;

    public static string JsonOf(int index) => all[index].Json;

    /// <summary>The number of <paramref name="member"/>, as it is called from the woven site <paramref name="place"/>.</summary>
    public static int Of(CallSite member, CallSite place)
    {
        var site = member with { File = place.File, Line = place.Line, Column = place.Column };
        var json = Json.Write(site);
        lock (Adding)
        {
            if (Numbers.TryAdd(json, ~Count))
            {
                all = [.. all, (site, json)];
            }
            return Numbers[json];
        }
    }

    /// <summary>Says that TorchSharp may be reached here with no event. <c>checks/unfollowed.py</c> has the ways.</summary>
    public static void ReportUnfollowed(string way, string member, CallSite place) =>
        Plumbing.After(Plumbing.Before(Of(new(0, 0, $"Unfollowed.{way}", member, SiteKind.Static, [], "Void"), place), []), null, null);
}
