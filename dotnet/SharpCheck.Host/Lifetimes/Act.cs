using SharpCheck.Host.Tapping;
using TorchSharp;

namespace SharpCheck.Host.Lifetimes;

/// <summary>Something that the program does at a place, which makes, uses or disposes tensors.</summary>
internal sealed record Act(Place Place, string Owner, string Name)
{
    public const string Using = "using", WrappedScope = "WrappedTensorDisposeScope", Loader = "DataLoader";

    /// <summary>It has opened a dispose scope, and the scope has done the disposing.</summary>
    public bool IsScope { get; init; }

    public static Act Of(CallFrame call) => new(
        call.Place ?? Stacks.Anchor,
        call.Receiver is torch.nn.Module or torch.optim.Optimizer or torch.distributions.Distribution ? call.Receiver.GetType().Name : call.Site.Type,
        call.Site.Name);

    /// <summary>What this thread is doing. <paramref name="unheard"/> is the call with no event that it is in, if any.</summary>
    public static Act Now(Act? unheard) => (Tap.OpenCall, unheard, Plumbing.Current) switch
    {
        ({ Site.Name: "Dispose" } call, not null, _) => Of(call) with { Place = unheard.Place },
        ({ } call, _, _) => Of(call),
        (_, not null, _) => unheard,
        // A loader disposes the last batch before it collates the next, and the samples afterwards.
        (_, _, { Arguments: [_, _, Loaders.Draw draw] } step) => new(step.Place!, Loader, draw.Collated > 0 ? "collate" : "MoveNext"),
        (_, _, { } plumbing) => Of(plumbing),
        _ => new(Stacks.Anchor, "", ""),
    };

    public override int GetHashCode() => (Place.Line << 12) ^ (Place.Column << 5) ^ Name.Length;
}
