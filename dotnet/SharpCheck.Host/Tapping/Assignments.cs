using System.Collections.Concurrent;
using TorchSharp.Modules;
using static TorchSharp.torch;

namespace SharpCheck.Host.Tapping;

/// <summary>Reports where one of the program's modules is given a part, so that a finding about the part can name the line.</summary>
public static class Assignments
{
    // A forward may keep a tensor at every call, and each event ends a run of calls that are checked in native code.
    private const int MostTensorsOfASite = 32;
    private static readonly ConcurrentDictionary<int, long> Tensors = new();

    public static void Report(object? part, int siteId)
    {
        if (Tap.IsFollowing && (part is nn.Module or Parameter || (part is Tensor && Tensors.AddOrUpdate(siteId, 1, static (_, count) => count + 1) <= MostTensorsOfASite)))
        {
            Plumbing.After(Plumbing.Before(siteId, [part is Tensor ? part : ObjectIds.Of(part)]), null, null);
        }
    }
}
