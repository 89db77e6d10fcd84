using System.Collections;
using System.Runtime.CompilerServices;
using SharpCheck.Host.Running;
using SharpCheck.Host.Weaving;
using TorchSharp;
using CallSite = SharpCheck.Host.Weaving.CallSite;

namespace SharpCheck.Host.Tapping;

/// <summary>A call of TorchVision's whose inner calls are followed. It is reported itself once it has ended.</summary>
internal sealed class FollowedFrame(FollowedFrame? outer, int siteId, object?[] arguments, Place place) : Frame(outer)
{
    public int SiteId => siteId;

    public object?[] Arguments => arguments;

    public Place Place => place;

    /// <summary>For a container, the positions of the transforms that it has applied.</summary>
    public List<object?> Steps { get; } = [];
}

/// <summary>Knows TorchVision's transforms, and notes what they draw. Some draw from a generator that nothing else can see.</summary>
internal static class Vision
{
    private static readonly ConditionalWeakTable<object, Transform> Transforms = [];
    private static bool hasTransforms;

    [ThreadStatic]
    private static FollowedFrame? innermost;

    public static bool Defines(Type? type) => type?.Namespace is "TorchSharp" or "TorchSharp.Modules" && type.Assembly.FullName!.StartsWith($"{VisionRules.Assembly},", StringComparison.Ordinal);

    /// <summary>The factory's name, since one class serves many. Null unless the program has made it by one.</summary>
    public static string? NameOf(object? value) => Find(value)?.Name;

    public static void NoteMade(CallFrame call, object? made)
    {
        if (call.Site.Type == VisionRules.Transforms && made is not null)
        {
            var given = call.Arguments.SelectMany(each => each as object?[] ?? [each]);
            Transforms.AddOrUpdate(made, new(call.Site.Name, [.. given.OfType<torch.nn.IModule<torch.Tensor, torch.Tensor>>()]));
            hasTransforms = true;
        }
    }

    /// <summary>For a call that an open one makes. What a random transform has drawn are the arguments of these.</summary>
    public static void NoteStep(CallFrame open, CallSite site, object?[] arguments)
    {
        if (site.Type.StartsWith(VisionRules.Transforms, StringComparison.Ordinal) && site.Name != "Compose")
        {
            (open.Steps ??= []).Add((site.Name, arguments.Where(each => each is not (torch.Tensor or Enum)).ToList()));
        }
    }

    /// <summary>For each call that the program or a library makes. Null unless it is one to be followed.</summary>
    public static FollowedFrame? Open(int siteId, CallSite site, object?[] arguments)
    {
        var isApplied = hasTransforms && site.Name == "call" && site.HasReceiver();
        if (!(isApplied || site.MakesVisionModule) || !Tap.IsFollowing)
        {
            return null;
        }
        if (isApplied && site.Line == 0 && innermost is { } container && Find(container.Arguments.FirstOrDefault())?.Parts.IndexOf(arguments[0]!) is >= 0 and var at)
        {
            container.Steps.Add(at);
            // The step before may have run the program's code.
            Stacks.Anchor = container.Place;
        }
        return site.MakesVisionModule || (isApplied && Find(arguments[0]) is { Parts.Count: > 0 })
            ? innermost = new(innermost, siteId, arguments, Stacks.MoveTo(site.File, site.Line, site.Column))
            : null;
    }

    public static void Close(FollowedFrame frame) => innermost = (FollowedFrame?)frame.Outer;

    /// <summary>Then an image is read or written by the program's own code, which is followed as usual.</summary>
    public static bool UsesOwnImager(CallSite site, object?[] arguments) => site.Parameters is [.., { Type: "Imager" }]
        && !Defines((arguments[^1] ?? Type.GetType($"TorchSharp.torchvision+io, {VisionRules.Assembly}", ProgramLoader.Current!.LoadFromAssemblyName, null)!
            .GetProperty("DefaultImager")!.GetValue(null))?.GetType());

    public static IEnumerable<(string, object?)>? DrawsOf(CallFrame call) => Find(call.Receiver) is null || call.Receiver is torch.nn.Module ? null :
    [
        ("steps", call.Steps ?? (IList)Array.Empty<object>()),
        ("generator", Fields.Optional(call.Receiver!.GetType(), "generator")?.GetValue(call.Receiver)),
    ];

    private static Transform? Find(object? value) => hasTransforms && value is not null && Transforms.TryGetValue(value, out var found) ? found : null;

    private sealed record Transform(string Name, List<object> Parts);
}
