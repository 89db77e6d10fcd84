namespace SharpCheck.Host.Lifetimes;

/// <summary>Finds the garbage among the ledger's tensors. A probe is due whenever a source has more tensors than ever, by some margin.</summary>
internal sealed class Surveyor(Ledger ledger, bool wantsSmallPiles)
{
    private const long LeastWorthProbing = 1 << 20, MostSpared = 512 << 20, BytesOfHandle = 256;
    private const int MostBetweenProbes = 50_000;
    private readonly Reachability reachability = new();
    private long lastProbe = -1;

    /// <summary>How often the program has called <c>GC.Collect</c>.</summary>
    public int Collections { get; private set; }

    /// <summary>A pile has outgrown its last measure.</summary>
    public bool IsSurveyDue { get; set; }

    public bool IsProbeDue(Source source) =>
        source.Live >= source.NextProbe && (wantsSmallPiles || source.Internal >= Source.FewestInPile || Held + source.Live * BytesOfHandle >= LeastWorthProbing);

    private long Held
    {
        get
        {
            var held = 0L;
            foreach (var device in ledger.Course.Devices)
            {
                held += device.Held;
            }
            return held;
        }
    }

    public void Probe()
    {
        if (Held + ledger.Course.Now * BytesOfHandle > MostSpared)
        {
            reachability.StopSparing();
        }
        reachability.Probe(ledger.Lives);
        var bySource = BySource(ledger.Lives);
        foreach (var source in ledger.Sources.Values)
        {
            var lives = bySource.GetValueOrDefault(source) ?? [];
            var (kept, young) = (lives.Count(static each => !each.IsUnreachable), lives.Count(each => each.Born > lastProbe));
            // One is in a variable or on the stack, whether or not the program keeps any.
            source.KeptShare = young == 0 ? source.KeptShare : Math.Clamp((kept - Math.Max(source.Kept, 1)) / (double)young, 0, 1);
            (source.Kept, source.HasGarbage) = (kept, source.Live > kept);
            // What the program collects, PyTorch would hold too, used or not.
            lives.ForEach(each => each.Used = kept > 1 && !each.IsUnreachable ? ledger.Course.Now : each.Used);
            source.MadeAtFirstGarbage = Math.Min(source.MadeAtFirstGarbage, source.HasGarbage ? source.Made : long.MaxValue);
            source.WantsStack |= source.Stack is null || source.Live >= source.NextProbe;
            var margin = source.HasGarbage ? Math.Min(source.Live / 4 + 1, MostBetweenProbes) : source.Live;
            source.NextProbe = Math.Max(source.NextProbe, source.Live < Source.FewestInPile ? 0 : source.Live + margin);
        }
        lastProbe = ledger.Course.Now;
        foreach (var life in ledger.Lives.FindAll(static each => each.IsUnreachable && each.Scope is null))
        {
            reachability.Spare(life.Tensor);
            Abandon(life);
        }
        Survey();
    }

    public void NoteCollection()
    {
        foreach (var life in ledger.Lives.FindAll(static each => each.Tensor.Target is null))
        {
            life.Tensor.Free();
            Abandon(life);
        }
        Collections++;
        reachability.StopSparing();
        ledger.FreeAbandoned();
    }

    /// <summary>Measures each pile. The tensors that are newer than the latest probe are taken to have gone as those before them did.</summary>
    public void Survey()
    {
        IsSurveyDue = false;
        var piles = ledger.Sources.Values.SelectMany(static each => each.Piles);
        foreach (var pile in piles)
        {
            (pile.Now, pile.KeptNow, pile.ScopeNow) = (pile.Abandoned, 0, null);
        }
        var growing = ledger.Sources.Values.Where(static each => each.HasGarbage || each.IsHoarded).ToList();
        if (growing.Count == 0)
        {
            return;
        }
        var (presumed, walk) = (PresumedGarbage(), ledger.NewWalk());
        var isGarbage = (Life life) => life.IsUnreachable || presumed.Contains(life);
        foreach (var life in ledger.Lives.FindAll(each => !isGarbage(each) && !each.Source.IsHoarded))
        {
            ledger.Walk([life], walk, null);
            if (life.Block is { } block)
            {
                life.Source.PileOf(block.Share.Device, life.IsInternal).KeptNow += block.Bytes;
            }
        }
        ledger.Lives.FindAll(static each => each.Source.IsHoarded).ForEach(life => Charge(life, walk));
        ledger.Lives.FindAll(each => isGarbage(each)).ForEach(life => Charge(life, walk));
        foreach (var pile in piles.Where(static each => each.Now.Tensors > 0 || each.Now.Bytes > 0))
        {
            if (pile.Now.Bytes + pile.Now.Tensors > pile.Largest.Bytes + pile.Largest.Tensors || (pile.IsHoard && pile.Source.Leaks))
            {
                // A hoard that is dropped at last has still been one.
                pile.IsHoard = pile.Source.IsHoarded || (pile.IsHoard && !pile.Source.Leaks);
                // Where the garbage holds nothing, these are views of what others hold.
                (pile.Largest, pile.Kept, pile.BornIn) = (pile.Now, pile.Now.Bytes > 0 ? pile.KeptNow : 0, pile.Source.BornIn);
                pile.Scope = pile.Abandoned.Tensors * 2 > pile.Now.Tensors ? null : pile.ScopeNow;
            }
        }
        growing.ForEach(static source => source.NextSurvey = Math.Max(source.NextSurvey, source.Live + source.Live / 50 + 1));
    }

    /// <summary>With all that it holds and that the walk has not yet reached.</summary>
    private void Charge(Life life, long walk)
    {
        var pile = life.Source.PileOf(life.Block?.Share.Device, life.IsInternal);
        pile.Now.Add(life);
        pile.ScopeNow ??= life.Scope;
        ledger.Walk([life], walk, each =>
        {
            if (each is Block block)
            {
                var blamed = life.Source.IsHoarded ? pile : block.Blame ?? pile;
                blamed.Source.PileOf(block.Share.Device, blamed.IsInternal).Now.Bytes += block.Bytes;
            }
        });
    }

    private static Dictionary<Source, List<Life>> BySource(IEnumerable<Life> lives) =>
        lives.GroupBy(static each => each.Source).ToDictionary(static each => each.Key, static each => each.ToList());

    private HashSet<Life> PresumedGarbage()
    {
        HashSet<Life> presumed = [];
        foreach (var (source, lives) in BySource(ledger.Lives.Where(static each => each.Source.HasGarbage && !each.IsUnreachable)))
        {
            var kept = source.Kept + (int)Math.Round(source.KeptShare * lives.Count(each => each.Born > lastProbe));
            lives.Sort(static (one, other) => one.Used.CompareTo(other.Used));
            presumed.UnionWith(lives.SkipLast(kept));
        }
        return presumed;
    }

    private void Abandon(Life life)
    {
        var pile = life.Source.PileOf(life.Block?.Share.Device, life.IsInternal);
        pile.Abandoned.Add(life);
        life.AbandonedAfter = Collections;
        ledger.End(life, pile);
    }
}
