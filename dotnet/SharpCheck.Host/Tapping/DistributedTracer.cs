using static TorchSharp.torch;

namespace SharpCheck.Host.Tapping;

/// <summary>Does for <see cref="Distributed"/> what weaving does for the program.</summary>
internal sealed class DistributedTracer : IDistributedTracer
{
    public void MarkCaller() => Stacks.AnchorAtCaller();

    public void Tell(DistributedNews news, object?[] arguments) => Tap.Report(BuiltInSites.Of(news), arguments, () => (object?)null);

    public TResult Call<TResult>(nn.Module module, object?[] inputs, Func<TResult> call) =>
        Tap.Report(BuiltInSites.ModuleCall(inputs.Length), [module, .. inputs], call);

    public TResult Forward<TResult>(nn.Module wrapper, object?[] inputs, Func<TResult> forward)
    {
        var frame = Tap.Enter("forward", wrapper, inputs);
        TResult result;
        try
        {
            result = forward();
        }
        catch (Exception error)
        {
            Tap.Unwound(error, frame);
            throw;
        }
        Tap.Exit(frame, result);
        return result;
    }
}
