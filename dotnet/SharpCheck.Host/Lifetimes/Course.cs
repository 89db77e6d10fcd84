namespace SharpCheck.Host.Lifetimes;

/// <summary>What one device holds.</summary>
internal sealed class Device(int type, int index)
{
    public long Held, Peak;

    /// <summary>Nothing has been freed since the peak, so the shares are still as they were then.</summary>
    private bool isAtPeak;

    public (int Type, int Index) Id => (type, index);

    public List<Share> Shares { get; } = [];

    /// <summary>At each time of the open window, by how much that which is held and that which is needed change.</summary>
    public long[] HeldChanges { get; } = new long[Course.Window + 1];

    public long[] NeededChanges { get; } = new long[Course.Window + 1];

    /// <summary>The most in each stretch of time.</summary>
    public long[] MostHeld { get; } = new long[Course.Stretches];

    public long[] MostNeeded { get; } = new long[Course.Stretches];

    public long HeldAtWindow { get; set; }

    public void Change(Share share, long bytes)
    {
        if (bytes < 0)
        {
            NotePeak();
        }
        share.Bytes += bytes;
        Held += bytes;
        isAtPeak |= Held > Peak;
        Peak = Math.Max(Peak, Held);
    }

    public void NotePeak()
    {
        if (isAtPeak)
        {
            Shares.ForEach(static each => each.AtPeak = each.Bytes);
            isAtPeak = false;
        }
    }
}

/// <summary>
/// The memory that TorchSharp holds over the run, and what PyTorch would need: each block until its last use. Time goes up by one
/// for each tensor that is made. A last use is known only later, so the latest times are kept exactly, and the rest in stretches.
/// </summary>
internal sealed class Course
{
    public const int Window = 8192, Stretches = 128;
    private readonly int[] stepsInWindow = new int[Window];
    private long start, width = 1;

    public long Now { get; private set; } = -1;

    public int Steps { get; set; }

    public List<Device> Devices { get; } = [];

    /// <summary>The steps that were done at the end of each stretch.</summary>
    public int[] StepsAt { get; } = new int[Stretches];

    public int Length => (int)((start + width - 1) / width);

    public bool IsWindowFull => Now + 1 - start == Window;

    public void Tick() => stepsInWindow[++Now - start] = Steps;

    public void Allocate(Block block)
    {
        block.Used = block.Uncounted = Now;
        block.Share.Device.Change(block.Share, block.Bytes);
        block.Share.Device.HeldChanges[Now - start] += block.Bytes;
    }

    public void Free(Share share, long bytes)
    {
        share.Device.Change(share, -bytes);
        share.Device.HeldChanges[Now + 1 - start] -= bytes;
    }

    /// <summary>Counts it as needed up to its last use so far.</summary>
    public void Need(Block block)
    {
        var (from, until, device) = (block.Uncounted, block.Used + 1, block.Share.Device);
        if (until <= from)
        {
            return;
        }
        block.Uncounted = until;
        for (var stretch = (from + width - 1) / width; stretch * width < start && Math.Min((stretch + 1) * width, start) <= until; stretch++)
        {
            device.MostNeeded[stretch] += block.Bytes;
        }
        if (until > start)
        {
            device.NeededChanges[Math.Max(from, start) - start] += block.Bytes;
            device.NeededChanges[until - start] -= block.Bytes;
        }
    }

    /// <summary>The blocks that are alive must have been given to <see cref="Need"/>.</summary>
    public void CloseWindow()
    {
        while (Now / width >= Stretches)
        {
            Widen();
        }
        var length = (int)(Now + 1 - start);
        foreach (var device in Devices)
        {
            var (held, needed) = (device.HeldAtWindow, 0L);
            for (var at = 0; at < length; at++)
            {
                var stretch = (start + at) / width;
                device.MostHeld[stretch] = Math.Max(device.MostHeld[stretch], held += device.HeldChanges[at]);
                device.MostNeeded[stretch] = Math.Max(device.MostNeeded[stretch], needed += device.NeededChanges[at]);
                StepsAt[stretch] = stepsInWindow[at];
            }
            device.HeldAtWindow = device.Held;
            Array.Clear(device.HeldChanges);
            Array.Clear(device.NeededChanges);
        }
        start = Now + 1;
        // The last step may have made no tensor.
        StepsAt[Math.Max(Length - 1, 0)] = Steps;
    }

    private void Widen()
    {
        width *= 2;
        for (var at = 0; at < Stretches; at++)
        {
            var isKept = at < Stretches / 2;
            StepsAt[at] = isKept ? Math.Max(StepsAt[2 * at], StepsAt[2 * at + 1]) : 0;
            foreach (var device in Devices)
            {
                device.MostHeld[at] = isKept ? Math.Max(device.MostHeld[2 * at], device.MostHeld[2 * at + 1]) : 0;
                device.MostNeeded[at] = isKept ? Math.Max(device.MostNeeded[2 * at], device.MostNeeded[2 * at + 1]) : 0;
            }
        }
    }
}
