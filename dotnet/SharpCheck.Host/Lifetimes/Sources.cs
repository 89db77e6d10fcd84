namespace SharpCheck.Host.Lifetimes;

/// <summary>A call in the program's source that makes tensors.</summary>
internal sealed class Source(Act act)
{
    public const int FewestInPile = 4;

    /// <summary>Its tensors that nothing has disposed, and those among them that the program was never given.</summary>
    public int Live, Internal;

    public int NextProbe = FewestInPile, NextSurvey;

    /// <summary>How many the program could reach at the latest probe.</summary>
    public int Kept;

    /// <summary>The share of new tensors by which <see cref="Kept"/> has grown between the last two probes.</summary>
    public double KeptShare;

    public bool HasGarbage, IsInCallback, WantsStack;

    /// <summary>The program has come back to one of its tensors after newer ones were made.</summary>
    public bool IsRevisited;

    public long Made, MadeAtFirstGarbage = long.MaxValue;

    /// <summary>How many scopes, and how many of the program's collections, have freed its tensors.</summary>
    public int Scopes, Collections;

    /// <summary>The latest scopes in which one of its tensors was made, and by which one was disposed.</summary>
    public Act? BornIn, LastScope;

    /// <summary>It makes a module or the like, which owns the tensors.</summary>
    public bool MakesOwners;

    /// <summary>The one thread that has made its tensors, or 0.</summary>
    public int Thread = Environment.CurrentManagedThreadId;

    public List<(string Method, int? Line, string? File)>? Stack;

    public Act Act => act;

    public List<Share> Shares { get; } = [];

    public List<Pile> Piles { get; } = [];

    /// <summary>The program collects its tensors on purpose, and so would PyTorch.</summary>
    public bool IsKept => Kept >= FewestInPile && !HasGarbage;

    /// <summary>It has gone on after leaving garbage. What a program drops once, at the end of a loop, does not pile up.</summary>
    public bool Leaks => Made > MadeAtFirstGarbage;

    /// <summary>It keeps them, and so far has had no use for them.</summary>
    public bool IsHoarded => IsKept && !IsRevisited && !MakesOwners && Internal == 0;

    public void Visit(Life life) => IsRevisited |= life.Number + 2 < Made;

    public Pile PileOf(Device? device, bool isInternal)
    {
        var pile = Piles.Find(each => each.Device == device && each.IsInternal == isInternal);
        if (pile is null)
        {
            Piles.Add(pile = new(this, device, isInternal));
        }
        return pile;
    }
}

/// <summary>The memory that one source has made on one device, and that is still held.</summary>
internal sealed class Share(Source source, Device device)
{
    public long Bytes, Abandoned, AtPeak;

    public Source Source => source;

    public Device Device => device;
}

/// <summary>Tensors that the program can no longer reach.</summary>
internal struct Garbage
{
    public long Bytes, Tensors, Calls, First, Last, LastCall;

    public void Add(Life life)
    {
        First = Tensors++ == 0 ? life.Born : Math.Min(First, life.Born);
        Last = Math.Max(Last, life.Born);
        Calls += life.Call == LastCall ? 0 : 1;
        LastCall = life.Call;
    }
}

/// <summary>What the garbage of one source holds on one device.</summary>
internal sealed class Pile(Source source, Device? device, bool isInternal)
{
    /// <summary>The part whose tensors are no longer followed, all of it at the latest survey, and all of it at its largest.</summary>
    public Garbage Abandoned, Now, Largest;

    /// <summary>What the program could still reach of the same source, at the latest survey and when the pile was largest.</summary>
    public long KeptNow, Kept;

    /// <summary>The scope that holds them at the latest survey.</summary>
    public Act? ScopeNow;

    /// <summary>These three are as they were when the pile was largest. A hoard is no garbage: the program can reach it.</summary>
    public Act? Scope, BornIn;
    public bool IsHoard;

    public Source Source => source;

    /// <summary>Null for tensors that have no storage.</summary>
    public Device? Device => device;

    public bool IsInternal => isInternal;
}
