using System.Collections;
using System.Runtime.CompilerServices;
using System.Runtime.ExceptionServices;
using static TorchSharp.torch;

namespace SharpCheck;

/// <summary>What the wrappers for one, two and three inputs share: the dealings with PyTorch's wrapper.</summary>
internal sealed class DistributedReducer
{
    private static long lastId;
    private readonly long id = Interlocked.Increment(ref lastId);
    private readonly nn.Module wrapper;
    private readonly nn.Module module;
    private int pauses;

    public DistributedReducer(nn.Module wrapper, nn.Module module, bool findUnusedParameters, bool broadcastBuffers)
    {
        (this.wrapper, this.module) = (wrapper, module);
        DistributedJob.Tracer?.MarkCaller();
        wrapper.register_module(nameof(module), module);
        var named = module.named_parameters().ToDictionary(each => each.name, each => (Tensor)each.parameter);
        var buffers = Buffers();
        DistributedJob.Current?.Ask("DataParallel", new()
        {
            ["id"] = id,
            ["parameters"] = DistributedJob.Handles(named.Values),
            ["buffers"] = DistributedJob.Handles(buffers),
            ["find_unused"] = findUnusedParameters,
            ["broadcast_buffers"] = broadcastBuffers,
        });
        DistributedJob.Tracer?.Tell(DistributedNews.Received, [named.Values.Concat(buffers).ToArray()]);
        DistributedJob.Tracer?.Tell(DistributedNews.Wrapped, [wrapper, id, named]);
    }

    public TResult Forward<TResult>(object?[] inputs, Func<TResult> call) =>
        DistributedJob.Tracer is { } tracer
            ? tracer.Forward(wrapper, inputs, () => Around(() => tracer.Call(module, inputs, call)))
            : Around(call);

    public IDisposable Pause()
    {
        pauses++;
        return new Resumption(this);
    }

    public void Release() => DistributedJob.Current?.Ask("Release", new() { ["id"] = id });

    private static IEnumerable<Tensor> TensorsIn(object? value) => value switch
    {
        Tensor { IsInvalid: false } tensor => [tensor],
        ITuple tuple => Enumerable.Range(0, tuple.Length).SelectMany(at => TensorsIn(tuple[at])),
        IDictionary map => TensorsIn(map.Values),
        ICollection items => items.Cast<object?>().SelectMany(TensorsIn),
        null or string or Tensor or nn.Module => [],
        // A record of outputs.
        _ => value.GetType().GetProperties().Where(each => each.PropertyType == typeof(Tensor) && each.GetIndexParameters().Length == 0)
            .SelectMany(each => TensorsIn(each.GetValue(value)))
            .Concat(value.GetType().GetFields().Select(each => each.GetValue(value)).OfType<Tensor>().SelectMany(TensorsIn)),
    };

    private Tensor[] Buffers() => [.. module.buffers().Where(buffer => !buffer.IsInvalid)];

    private TResult Around<TResult>(Func<TResult> call)
    {
        if (DistributedJob.Current is not { } job)
        {
            return call();
        }
        var buffers = Buffers();
        TResult result = default!;
        ExceptionDispatchInfo? thrown = null;
        job.Ask("Forward", new() { ["id"] = id, ["buffers"] = DistributedJob.Handles(buffers), ["sync"] = pauses == 0 }, () =>
        {
            try
            {
                DistributedJob.Tracer?.Tell(DistributedNews.Received, [buffers]);
                result = call();
                return DistributedJob.Handles(TensorsIn(result)).ToJsonString();
            }
            catch (Exception error)
            {
                // It would lose its type on the way through Python.
                thrown = ExceptionDispatchInfo.Capture(error);
                return null;
            }
        });
        thrown?.Throw();
        DistributedJob.Tracer?.Tell(DistributedNews.Forwarded, [id, pauses == 0]);
        return result;
    }

    private sealed class Resumption(DistributedReducer reducer) : IDisposable
    {
        private bool isDone;

        public void Dispose()
        {
            reducer.pauses -= isDone ? 0 : 1;
            isDone = true;
        }
    }
}
