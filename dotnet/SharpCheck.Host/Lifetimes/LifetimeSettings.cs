using System.Globalization;

namespace SharpCheck.Host.Lifetimes;

/// <summary>What <c>features/lifetimes/plugin.py</c> asks for.</summary>
/// <param name="File">For the ledger. Null where only the GPUs' memory is to be limited.</param>
/// <param name="Steps">After how many the program will be stopped.</param>
internal sealed record LifetimeSettings(string? File, string? Cache, long? Steps, bool WantsSmallPiles, long? GpuMemory, string GpuLibrary)
{
    public const string Variable = "SHARPCHECK_LIFETIMES";

    public static LifetimeSettings? Given { get; private set; }

    /// <summary>The program is not to see the variable.</summary>
    public static void Take()
    {
        if (Environment.GetEnvironmentVariable(Variable)?.Split('\n') is [var folder, var cache, var steps, var small, var memory, var library])
        {
            var rank = uint.TryParse(Environment.GetEnvironmentVariable("RANK"), out var number) ? number : 0;
            Given = new(folder == "" ? null : Path.Combine(folder, $"{rank}.json"), cache == "" ? null : cache, Number(steps), small != "", Number(memory), library);
        }
        Environment.SetEnvironmentVariable(Variable, null);

        static long? Number(string text) => text == "" ? null : long.Parse(text, CultureInfo.InvariantCulture);
    }
}
