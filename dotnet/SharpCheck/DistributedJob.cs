using System.Text.Json.Nodes;
using static TorchSharp.torch;

namespace SharpCheck;

/// <summary>What the oracle must be told, because it happens with no call into TorchSharp.</summary>
internal enum DistributedNews
{
    /// <summary>These tensors have been written to.</summary>
    Received,
    /// <summary>This wrapper has been made, for these parameters.</summary>
    Wrapped,
    /// <summary>This wrapper has run a forward, and will average the grads of the next backward or not.</summary>
    Forwarded,
}

/// <summary>The host's tap. This assembly is not woven, so it reports for itself.</summary>
internal interface IDistributedTracer
{
    void MarkCaller();

    void Tell(DistributedNews news, object?[] arguments);

    TResult Forward<TResult>(nn.Module wrapper, object?[] inputs, Func<TResult> forward);

    TResult Call<TResult>(nn.Module module, object?[] inputs, Func<TResult> call);
}

/// <summary>The line to torch.distributed, which runs in this same process. <c>ranks/service.py</c> answers.</summary>
internal sealed record DistributedJob(int Rank, int LocalRank, int WorldSize, Func<string, Func<string?>?, string?> Serve)
{
    private static DistributedJob? current;

    /// <summary>Null in a program that is the only rank.</summary>
    public static DistributedJob? Current
    {
        get => current is null && Environment.GetEnvironmentVariable("WORLD_SIZE") is not (null or "" or "1")
            ? throw new InvalidOperationException("WORLD_SIZE says that this is one of several ranks, and only sharpcheck can join them. Start it with `sharpcheck run`.")
            : current;
        set => current = value;
    }

    public static IDistributedTracer? Tracer { get; set; }

    public static JsonArray Handles(IEnumerable<Tensor> tensors) => [.. tensors.Select(tensor => (JsonNode)(long)tensor.Handle)];

    public void Ask(string name, JsonObject request, Func<string?>? forward = null)
    {
        request["name"] = name;
        if (Serve(request.ToJsonString(), forward) is { } refusal)
        {
            throw new InvalidOperationException(refusal);
        }
    }
}
