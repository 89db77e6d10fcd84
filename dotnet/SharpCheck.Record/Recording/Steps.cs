namespace SharpCheck.Record.Recording;

/// <summary>Counts training steps as <c>engine/checks/steps.py</c> does. Optimizers that step on the same grads make one step. So does an update by hand.</summary>
internal sealed class Steps
{
    private readonly HashSet<object?> stepped = [];
    private bool hasNewGrads = true;

    public int Done { get; private set; }

    public void Note(Site site, object?[] arguments, bool hasGrad)
    {
        var receiver = site.HasReceiver ? arguments[0] as Fields : null;
        var isStep = site.Name == "step" && receiver?["$"] is "optimizer";
        var isByHand = !hasGrad && site.Name.EndsWith('_') && receiver?.ContainsKey("grad") is true && receiver["leaf"] is true;
        if (((isStep || isByHand) && hasNewGrads) || (isStep && stepped.Contains(receiver!["id"])))
        {
            (Done, hasNewGrads) = (Done + 1, false);
            stepped.Clear();
        }
        stepped.UnionWith(isStep ? [receiver!["id"]] : []);
        hasNewGrads |= site.Name == "backward";
    }

    public bool BeginsAnother(Site site, object?[] arguments) =>
        site.Name == "backward" || (site.Name == "step" && arguments is [Fields receiver, ..] && stepped.Contains(receiver.GetValueOrDefault("id")));
}
