using System.Collections.Concurrent;
using System.Runtime.CompilerServices;

namespace SharpCheck.Host.Tapping;

/// <summary>Numbers objects without keeping them alive, and tells which have been collected.</summary>
internal static class ObjectIds
{
    private static readonly ConditionalWeakTable<object, Ticket> Tickets = [];
    private static readonly ConcurrentQueue<long> Freed = new();
    private static long last;

    public static long Of(object value) => Tickets.GetValue(value, _ => new Ticket(Interlocked.Increment(ref last))).Id;

    /// <summary>Null if there are none.</summary>
    public static List<long>? TakeFreed()
    {
        List<long>? ids = null;
        while (Freed.TryDequeue(out var id))
        {
            (ids ??= []).Add(id);
        }
        return ids;
    }

    private sealed class Ticket(long id)
    {
        ~Ticket() => Freed.Enqueue(Id);

        public long Id => id;
    }
}
