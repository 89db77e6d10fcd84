using System.Runtime.InteropServices;

namespace SharpCheck.Host.Tapping;

/// <summary>
/// What woven code calls in place of <see cref="Random"/>'s methods. Under <c>--against</c>, each draw is written down for
/// <c>ports/randomness/host_draws.py</c>, so that the original can be given the same numbers.
/// </summary>
public static class HostDraws
{
    private static readonly Journal? Written = Environment.GetEnvironmentVariable("SHARPCHECK_DRAWS") is { } folder ? new(folder) : null;

    [ThreadStatic]
    private static string? caller;

    [ThreadStatic]
    private static (double Earlier, double Later) uniforms;

    public static double NextDouble(Random random, string place) => Note(random.NextDouble(), 0, 1, "uniform", place);

    public static float NextSingle(Random random, string place) => Note(random.NextSingle(), 0, 1, "uniform", place);

    public static int Next(Random random, string place) => Note(random.Next(), 0, int.MaxValue, "uniform", place);

    public static int Next(Random random, int high, string place) => Note(random.Next(high), 0, high, "integers", place);

    public static int Next(Random random, int low, int high, string place) => Note(random.Next(low, high), low, high, "integers", place);

    public static long NextInt64(Random random, string place) => Note(random.NextInt64(), 0, long.MaxValue, "uniform", place);

    public static long NextInt64(Random random, long high, string place) => Note(random.NextInt64(high), 0, high, "integers", place);

    public static long NextInt64(Random random, long low, long high, string place) => Note(random.NextInt64(low, high), low, high, "integers", place);

    public static void Shuffle<T>(Random random, T[] items, string place)
    {
        ArgumentNullException.ThrowIfNull(items);
        Shuffle(random, items.AsSpan(), place);
    }

    public static void Shuffle<T>(Random random, Span<T> items, string place)
    {
        if (Written is null)
        {
            random.Shuffle(items);
            return;
        }
        int[] order = [.. Enumerable.Range(0, items.Length)];
        random.Shuffle(order);
        var before = items.ToArray();
        for (var at = 0; at < order.Length; at++)
        {
            items[at] = before[Note(order[at], 0, order.Length, "order", place)];
        }
    }

    /// <summary>The result of a method of the program's that turns uniform numbers into a normal one. Its own draws have no place.</summary>
    public static void Normal(double value, string place) => Note(value, uniforms.Earlier, uniforms.Later, "normal", place);

    /// <summary>A call that draws numbers which cannot be seen.</summary>
    public static void Hidden(string kind, string place) => Note(0, 0, 0, kind, place);

    /// <summary>Around the call of a method that draws. Each of its callers draws for a purpose of its own.</summary>
    public static void SetCaller(string? place) => caller = place;

    private static T Note<T>(T value, double low, double high, string kind, string place) where T : IConvertible
    {
        if (place.Length == 0)
        {
            uniforms = (uniforms.Later, value.ToDouble(null) / high);
            return value;
        }
        Written?.Add((kind, caller ?? place, place), low, high, value.ToDouble(null));
        return value;
    }

    private sealed class Journal(string folder)
    {
        private readonly Dictionary<(string, string, string), int> sources = [];
        private readonly FileStream draws = new(Path.Combine(folder, "draws"), FileMode.Append, FileAccess.Write, FileShare.ReadWrite, bufferSize: 0);

        public void Add((string Kind, string Caller, string Place) source, double low, double high, double value)
        {
            lock (sources)
            {
                if (sources.TryAdd(source, sources.Count))
                {
                    File.AppendAllText(Path.Combine(folder, "sources"), $"{source.Kind} {source.Caller}\0");
                }
                draws.Write(MemoryMarshal.AsBytes<double>([sources[source], low, high, value]));
            }
        }
    }
}
