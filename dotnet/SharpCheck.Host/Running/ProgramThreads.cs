using System.Collections.Concurrent;
using SharpCheck.Host.Tapping;

namespace SharpCheck.Host.Running;

/// <summary>A .NET process lasts until its foreground threads end. The worker does not, so it waits for them itself.</summary>
public static class ProgramThreads
{
    private static readonly TimeSpan Patience = TimeSpan.FromSeconds(5);
    private static readonly ConcurrentQueue<Thread> Made = new();

    /// <summary>Whether a thread was given up on, because Main had returned and no more calls came.</summary>
    internal static bool HasGivenUp { get; private set; }

    public static Thread Track(Thread thread)
    {
        Made.Enqueue(thread);
        return thread;
    }

    internal static void WaitForAll()
    {
        while (Made.TryDequeue(out var thread))
        {
            var calls = Tap.CallsMade;
            while (!HasGivenUp && (thread.ThreadState & (ThreadState.Background | ThreadState.Unstarted)) == 0 && !thread.Join(Patience))
            {
                HasGivenUp = Tap.IsIdleSince(calls);
                calls = Tap.CallsMade;
            }
        }
    }
}
