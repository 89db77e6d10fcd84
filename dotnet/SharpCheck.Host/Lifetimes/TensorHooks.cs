using SharpCheck.Host.Tapping;
using TorchSharp;

namespace SharpCheck.Host.Lifetimes;

/// <summary>What woven code calls, in TorchSharp and in the program. A life is null for a tensor that is not followed.</summary>
public static class TensorHooks
{
    public static object? Made(object tensor, nint handle) => handle == 0 ? null : Tracker.Current?.Made((torch.Tensor)tensor, handle);

    public static void Used(object? life)
    {
        if (life is not null)
        {
            Tracker.Current!.Used((Life)life);
        }
    }

    /// <summary>Its handle goes to another owner.</summary>
    public static void Emptied(object? life)
    {
        if (life is not null)
        {
            Tracker.Current!.Disposed((Life)life, null);
        }
    }

    public static bool MayDispose(object tensor, object? life, bool isDisposed)
    {
        if (life is not null && isDisposed)
        {
            Tracker.Current!.Disposed((Life)life, (torch.Tensor)tensor);
        }
        return life is null || isDisposed || Tracker.Current!.MayFinalize((Life)life, (torch.Tensor)tensor);
    }

    public static object? ScopeOpened() => Tracker.Current is null ? null : Tracker.ScopeOpened();

    public static void AwaitContents() => Thread.Sleep(1);

    public static void Collected() => Tracker.Current?.Collected();

    /// <summary>The program makes a call that has no event.</summary>
    public static void Begin(string owner, string name, string file, int line, int column) =>
        Tracker.BeginUnheard(new(line > 0 ? new(file, line, column) : Stacks.Anchor, owner, name));

    public static void End() => Tracker.Current?.EndUnheard();
}
