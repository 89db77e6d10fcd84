using System.Collections.Concurrent;

namespace SharpCheck.Host.Running;

/// <summary>A .NET process lasts until its foreground threads end. The worker does not, so it waits for them itself.</summary>
public static class ProgramThreads
{
    private static readonly ConcurrentQueue<Thread> Made = new();

    public static Thread Track(Thread thread)
    {
        Made.Enqueue(thread);
        return thread;
    }

    internal static void WaitForAll()
    {
        while (Made.TryDequeue(out var thread))
        {
            if ((thread.ThreadState & (ThreadState.Background | ThreadState.Unstarted)) == 0)
            {
                thread.Join();
            }
        }
    }
}
