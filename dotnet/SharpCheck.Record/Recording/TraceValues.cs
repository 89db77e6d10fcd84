using SharpCheck.Host.Separate;
using Kind = SharpCheck.Host.Tapping.Record;

namespace SharpCheck.Record.Recording;

/// <summary>Puts the host's values, whose fields go by position, in the trace's terms.</summary>
internal sealed class TraceValues(TraceTensors tensors)
{
    public object? Of(object? value) => value switch
    {
        object?[] items => Items(items),
        OrderedDictionary<object, object?> names => Tagged("map", "keys values", names.Keys.ToArray(), Items(names.Values)),
        Marked { Code: WordPacker.Tensor, Content: long id } => tensors[id],
        Marked { Code: WordPacker.Parameter, Content: long id } => tensors[id] is { } tensor ? new Fields(tensor).With("parameter", true) : null,
        Marked { Code: WordPacker.Tuple, Content: var items } => Tagged("tuple", "items", Of(items)),
        Marked { Code: WordPacker.Elements, Content: object?[] and [long dtype, object?[] shape, long blob] } => tensors.Numbers(dtype, [.. shape.Cast<long>()], blob),
        Marked { Code: var code, Content: object?[] fields } => Record(code == WordPacker.Tree ? Kind.Module : (Kind)code, fields),
        _ => value,
    };

    public Fields? Named(object? names) => names is OrderedDictionary<object, object?> entries
        ? new(entries.Select(each => KeyValuePair.Create((string)each.Key, Of(each.Value))))
        : null;

    /// <summary>The items of a list or a tuple.</summary>
    public static object?[]? Parts(object? value) => (value is Marked marked ? marked.Content : value) as object?[];

    private static Fields Tagged(string kind, string names, params object?[] values) => new Fields().With("$ " + names, [kind, .. values]);

    private object?[] Items(IEnumerable<object?> items) => [.. items.Select(Of)];

    private object? Record(Kind kind, object?[] fields) => (kind, fields) switch
    {
        (Kind.Disposed, _) => Tagged("disposed", ""),
        (Kind.Complex, _) => Tagged("complex", "items", [fields]),
        (Kind.Choice, _) => Tagged("enum", "type name", fields),
        (Kind.Device, [string type, long index]) => Tagged("device", "name", type.ToLowerInvariant() + (index < 0 ? "" : $":{index}")),
        (Kind.Callback, _) => Tagged("callback", "key", fields),
        (Kind.Listing, _) => Tagged("listing", "id items", Items(fields)),
        (Kind.Map, [object?[] keys, var values]) => Tagged("map", "keys values", keys.Select(Key).ToArray(), Of(values)),
        (Kind.Object, _) => Tagged("object", "id type library state", Items(fields)),
        (Kind.Module, _) => Tagged("module", "id type own complete overrides training", fields)
            .With("parameters buffers transient children fields only", Named(fields[6]), Named(fields[7]), fields[8], Named(fields[9]), Named(fields[10]), fields[11]),
        (Kind.Optimizer, [var id, var type, var groups, object?[] held, var first]) => Tagged("optimizer", "id type groups first_group", id, type, Of(groups), first)
            .With("held", [held.Select(each => new Fields().With("parameter state", Of(Parts(each)![0]), Named(Parts(each)![1]))).ToArray()]),
        (Kind.Group, _) => new Fields().With("id options_id options", fields[0], fields[1], Named(fields[2])),
        (Kind.Numbers, [var elements]) => ((Fields)Of(elements)!).With("$", "numbers"),
        (Kind.Index, ["Slice", .. var bounds, _]) => Tagged("slice", "start stop step", bounds),
        (Kind.Index, ["None" or "Null", ..]) => null,
        (Kind.Index, ["Ellipsis", ..]) => Tagged("ellipsis", ""),
        (Kind.Index, ["Single", var index, ..]) => index,
        (Kind.Index, ["Bool", var flag, ..]) => flag is not (null or 0L),
        (Kind.Index, ["Tensor", .., var tensor]) => Of(tensor),
        (Kind.Index, [var other, ..]) => Tagged("enum", "type name", "TensorIndex", other),
        _ => throw new InvalidDataException($"There is no record {kind} of {fields.Length} fields."),
    };

    /// <summary>Python can look up no list and no dictionary.</summary>
    private object? Key(object? key) => Of(key) is var value && (value is object?[] || (value as Fields)?["$"] is "map" or "tuple") ? System.Text.Json.JsonSerializer.Serialize(value) : value;
}
