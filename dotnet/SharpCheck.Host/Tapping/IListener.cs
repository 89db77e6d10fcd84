namespace SharpCheck.Host.Tapping;

/// <summary>Takes each event while the program waits, so the handles among its words are still valid.</summary>
internal interface IListener
{
    /// <summary>Returns whether it wants the call stack.</summary>
    bool Hear(EventKind kind, CallFrame call, ReadOnlySpan<long> words);
}

/// <summary>The checker of the shared capture: a C function in this process.</summary>
internal sealed unsafe class SharedListener(nint function) : IListener
{
    public bool Hear(EventKind kind, CallFrame call, ReadOnlySpan<long> words)
    {
        fixed (long* first = words)
        {
            return ((delegate* unmanaged<long*, int>)function)(first) != 0;
        }
    }
}

internal enum EventKind
{
    Call,
    Return,
    Enter,
    Exit,
    Stack,
    Plumbing,
    Site,
    Fault,
}
