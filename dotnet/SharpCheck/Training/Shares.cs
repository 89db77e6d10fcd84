namespace SharpCheck.Training;

internal static class Shares
{
    /// <summary>The factor on each device's grad, given how many samples each had.</summary>
    public static double[] Of(IReadOnlyList<long> sizes, bool summed)
    {
        if (sizes.Any(size => size < 0) || sizes.Sum() == 0)
        {
            throw new ArgumentException($"Some device must have a sample, and none may have fewer than 0. They have [{string.Join(", ", sizes)}].");
        }
        return [.. sizes.Select(size => summed ? Math.Sign(size) : (double)size / sizes.Sum())];
    }
}
