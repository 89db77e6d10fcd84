namespace SharpCheck.Record.Recording;

/// <summary>An object of the trace's JSON.</summary>
internal sealed class Fields(params IEnumerable<KeyValuePair<string, object?>> entries) : OrderedDictionary<string, object?>(entries)
{
    /// <summary>Adds values under these names, which spaces part. A null is left out.</summary>
    public Fields With(string names, params ReadOnlySpan<object?> values)
    {
        foreach (var (at, name) in names.Split(' ', StringSplitOptions.RemoveEmptyEntries).Index())
        {
            if (values[at] is { } value)
            {
                this[name] = value;
            }
        }
        return this;
    }
}
