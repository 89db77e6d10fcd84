using System.Collections.Concurrent;
using System.Text.Json.Nodes;
using SharpCheck.Host.Tapping;

namespace SharpCheck.Host.Separate;

/// <summary>Makes this process a rank, whose torch.distributed is the checker's. <c>ranks/lending.py</c> answers.</summary>
internal sealed class RemoteJob(Connection connection, Libtorch libtorch, TensorLayout layout, Recorder? recorder, string folder)
{
    private readonly Func<int> isGradEnabled = libtorch.Setting("THSAutograd_isGradEnabled")!;
    private readonly ConcurrentDictionary<long, Hooked[]> wrapped = [];
    private readonly Lock turn = new();

    public void Join()
    {
        DistributedJob.Current = new(Number("RANK"), Number("LOCAL_RANK"), Number("WORLD_SIZE"), Serve);
        Tap.BeforeBackward = BeforeBackward;

        static int Number(string variable) => int.Parse(Environment.GetEnvironmentVariable(variable)!);
    }

    private string? Serve(string text, Func<string?>? forward)
    {
        var request = JsonNode.Parse(text)!.AsObject();
        using LentTensors lent = new(libtorch, Path.Combine(folder, "lent"));
        if (Ask(request, lent, [.. Handles("tensors"), .. Handles("parameters"), .. Handles("buffers")]).Refusal is { } refusal)
        {
            return refusal;
        }
        if ((string?)request["name"] == "DataParallel")
        {
            wrapped[(long)request["id"]!] = [.. Handles("parameters").Select(each => new Hooked(libtorch.Pin(each), layout.StorageOf(each)))];
        }
        else if ((string?)request["name"] == "Release" && wrapped.TryRemove((long)request["id"]!, out var pins))
        {
            Array.ForEach(pins, each => libtorch.Dispose(each.Pin));
        }
        forward?.Invoke();
        return null;

        IEnumerable<nint> Handles(string key) => request[key]?.AsArray().Select(each => (nint)(long)each!) ?? [];
    }

    /// <summary>TorchSharp has no hooks on a parameter. So a backward has reached those whose grads it has changed.</summary>
    private Action<bool> BeforeBackward()
    {
        var before = wrapped.OrderBy(each => each.Key).Select(each => (Id: each.Key, Parameters: each.Value, Grads: each.Value.Select(StateOfGrad).ToArray())).ToList();
        return hasReturned =>
        {
            try
            {
                before.ForEach(each => Average(each.Id, each.Parameters, each.Grads, hasReturned));
            }
            finally
            {
                before.SelectMany(each => each.Grads).Where(each => each.Grad != 0).ToList().ForEach(each => libtorch.Dispose(each.Grad));
            }
        };
    }

    private (nint Grad, uint? Version) StateOfGrad(Hooked parameter) => libtorch.GradOf(parameter.Pin) is not 0 and var grad ? (grad, layout.VersionOf(grad)) : default;

    private void Average(long id, Hooked[] parameters, (nint Grad, uint? Version)[] before, bool hasReturned)
    {
        if (!hasReturned || !wrapped.ContainsKey(id))
        {
            return;
        }
        using LentTensors lent = new(libtorch, Path.Combine(folder, "lent"));
        var grads = parameters.Select(each => lent.Keep(layout.StorageOf(each.Pin) == each.Storage ? libtorch.GradOf(each.Pin) : 0)).ToArray();
        var reached = grads.Zip(before, (grad, old) =>
            grad != 0 && (old.Grad == 0 || TensorLayout.IdentityOf(grad) != TensorLayout.IdentityOf(old.Grad) || layout.VersionOf(grad) != old.Version)).ToArray();
        if (!reached.Contains(true))
        {
            return;
        }
        // A parameter that has no grad lends a copy of itself, to take one that another rank has.
        var holders = grads.Zip(parameters, (grad, parameter) => grad != 0 ? grad : lent.Made("clone", lent.Made("detach", parameter.Pin))).ToArray();
        JsonObject request = new() { ["name"] = "Backward", ["id"] = id, ["reached"] = Flags(reached), ["has_grad"] = Flags(grads.Select(each => each != 0)) };
        var (refusal, changed) = Ask(request, lent, holders);
        foreach (var at in refusal is null ? changed.Where(at => grads[at] == 0) : throw new InvalidOperationException(refusal))
        {
            libtorch.SetGrad(parameters[at].Pin, holders[at]);
        }

        static JsonArray Flags(IEnumerable<bool> flags) => [.. flags.Select(each => (JsonNode)each)];
    }

    private (string? Refusal, int[] Changed) Ask(JsonObject request, LentTensors lent, nint[] tensors)
    {
        lock (turn)
        {
            (request["lent"], request["grad_mode"]) = (lent.Lend(tensors), (byte)isGradEnabled() != 0);
            connection.Tell("asked", request.ToJsonString());
            var reply = JsonNode.Parse(File.ReadAllBytes(Path.Combine(folder, "reply")))!;
            int[] changed = [.. reply["changed"]!.AsArray().Select(each => (int)each!)];
            lent.TakeBack(changed);
            recorder?.DistrustVersions();
            return ((string?)reply["refusal"], changed);
        }
    }

    /// <summary>With another storage, as after <c>set_</c>, a parameter has lost PyTorch's hook, and its grad is not averaged.</summary>
    private sealed record Hooked(nint Pin, nint Storage);
}
