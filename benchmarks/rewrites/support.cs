// What rewritten code calls. A program is given those of these classes that it names.
static class Pass
{
    public static T Through<T>(T value) => value;

    public static object? Boxed(object? value) => value;

    public static IEnumerable<T> OneByOne<T>(IEnumerable<T> items)
    {
        foreach (var item in items)
        {
            yield return item;
        }
    }
}

sealed class Holder<T>(T value)
{
    public readonly T Field = value;

    public T Property => Field;
}

static class Elsewhere
{
    public static void Run(Action action)
    {
        System.Runtime.ExceptionServices.ExceptionDispatchInfo? thrown = null;
        var thread = new Thread(() =>
        {
            try
            {
                action();
            }
            catch (Exception error)
            {
                thrown = System.Runtime.ExceptionServices.ExceptionDispatchInfo.Capture(error);
            }
        });
        thread.Start();
        thread.Join();
        thrown?.Throw();
    }
}

static class Later
{
    public static async Task<T> Give<T>(T value)
    {
        await Task.Yield();
        return value;
    }
}

static class Logbook
{
    static readonly System.Collections.Concurrent.ConcurrentQueue<string> Lines = new();

    public static void Note(TorchSharp.torch.Tensor? values)
    {
        if (values is { IsInvalid: false })
        {
            var size = values.detach().cpu().to(TorchSharp.torch.float64).abs().sum().item<double>();
            Lines.Enqueue($"{string.Join("x", values.shape)} {values.dtype} {values.device} {size}");
        }
    }

    public static void Note(TorchSharp.torch.nn.Module module)
    {
        foreach (var (name, parameter) in module.named_parameters())
        {
            Lines.Enqueue(name);
            Note(parameter);
            Note(parameter.grad);
        }
    }

    public static void Note(TorchSharp.torch.optim.Optimizer optimizer) =>
        Lines.Enqueue(string.Join(" ", optimizer.ParamGroups.Select(group => group.LearningRate)));
}

static class Evaluation
{
    public static void Run(TorchSharp.torch.nn.Module module, Action forward)
    {
        var wasTraining = module.training;
        module.eval();
        using (TorchSharp.torch.no_grad())
        {
            forward();
        }
        module.train(wasTraining);
    }
}

static class Placed
{
    public static TorchSharp.torch.Tensor On(TorchSharp.torch.Tensor made, string device) =>
        made.detach().to(device).requires_grad_(made.requires_grad);

    public static TorchSharp.torch.Tensor As(TorchSharp.torch.Tensor made, TorchSharp.torch.ScalarType dtype) =>
        made.is_floating_point() ? made.detach().to(dtype).requires_grad_(made.requires_grad) : made;

    // A result that has not followed its inputs' dtype may be a real difference, which the original did not have.
    public static TorchSharp.torch.Tensor Read(TorchSharp.torch.Tensor result, TorchSharp.torch.ScalarType dtype) =>
        result.dtype == dtype ? result.to(TorchSharp.torch.float32) : throw new InvalidCastException($"It is {result.dtype}.");
}
