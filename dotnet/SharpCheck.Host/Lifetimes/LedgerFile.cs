using System.Buffers;
using System.Collections;
using System.Text.Json;
using Frames = System.Collections.Generic.List<(string Method, int? Line, string? File)>;

namespace SharpCheck.Host.Lifetimes;

/// <summary>
/// Writes all that is known so far, for <c>features/lifetimes/ledger.py</c>, which takes the fields by position. It is a file and no
/// event, so that it outlasts a crash and is the same under both captures.
/// </summary>
internal sealed class LedgerFile(string path, Ledger ledger)
{
    private readonly Dictionary<object, object?[]> misuses = [];
    private object?[]? exhaustion;

    public bool IsComplete { get; set; }

    public bool HasExhaustion => exhaustion is not null;

    /// <summary>Returns whether it is the first of its kind.</summary>
    public bool AddMisuse(Life life, Act use, Frames stack) =>
        misuses.TryAdd(life.Disposal!, [life.Source.Act, life.Disposal, use, ledger.Course.Steps, stack]);

    public void AddExhaustion(Act call, string message, Frames stack) => exhaustion =
    [
        call, message, ledger.Course.Steps, stack,
        ledger.Course.Devices.ConvertAll(device => new object[]
        {
            device, Holders(device, each => each.Bytes),
            ledger.Sources.Values.SelectMany(each => each.Piles).Where(each => each.Device == device && !each.Source.IsHoarded).Sum(each => each.Now.Bytes),
        }),
    ];

    public void Write()
    {
        var course = ledger.Course;
        course.Devices.ForEach(static each => each.NotePeak());
        var piles = ledger.Sources.Values.SelectMany(static each => each.Piles)
            .Where(each => each.Largest.Tensors + each.Largest.Bytes > 0 && (each.IsHoard ? IsComplete && !each.Source.IsRevisited : each.Source.Leaks));
        ArrayBufferWriter<byte> content = new();
        using (Utf8JsonWriter json = new(content))
        {
            Write(json, new object?[]
            {
                misuses.Values,
                piles.Select(Fields),
                course.Devices.ConvertAll(each => new object[] { each, each.MostHeld[..course.Length], each.MostNeeded[..course.Length], Holders(each, static share => share.AtPeak) }),
                course.StepsAt[..course.Length],
                exhaustion,
            });
        }
        try
        {
            File.WriteAllBytes($"{path}.draft", content.WrittenSpan);
            File.Move($"{path}.draft", path, overwrite: true);
        }
        catch (IOException)
        {
            // The program must never see a fault of ours. A full disk also fails the worker's own report.
        }
    }

    private static List<object[]> Holders(Device device, Func<Share, long> bytes) =>
        device.Shares.FindAll(each => bytes(each) > 0).ConvertAll(each => new object[] { each.Source.Act, bytes(each) });

    private static object?[] Fields(Pile pile)
    {
        var (source, garbage) = (pile.Source, pile.Largest);
        return
        [
            source.Act, pile.Device, pile.IsInternal, garbage.Bytes, garbage.Tensors, garbage.Calls, pile.Kept, garbage.First, garbage.Last,
            pile.Scope, pile.BornIn, source.MakesOwners, pile.IsHoard, pile.Scope is null ? source.Collections : source.Scopes,
            source.IsInCallback, source.Thread, source.Stack ?? [],
        ];
    }

    /// <summary>The serializer would take longer to start than a small program takes to run.</summary>
    private static void Write(Utf8JsonWriter json, object? value)
    {
        switch (value)
        {
            case null: json.WriteNullValue(); break;
            case string text: json.WriteStringValue(text); break;
            case bool flag: json.WriteBooleanValue(flag); break;
            case int number: json.WriteNumberValue(number); break;
            case long number: json.WriteNumberValue(number); break;
            case Device device: json.WriteStringValue($"{(TorchSharp.DeviceType)device.Id.Type}".ToLowerInvariant() + (device.Id.Index < 0 ? "" : $":{device.Id.Index}")); break;
            case Act act: Write(json, new object[] { act.Place.File, act.Place.Line, act.Place.Column, act.Owner, act.Name, act.IsScope }); break;
            case System.Runtime.CompilerServices.ITuple frame: Write(json, new[] { frame[0], frame[1], frame[2] }); break;
            default:
                json.WriteStartArray();
                foreach (var item in (IEnumerable)value)
                {
                    Write(json, item);
                }
                json.WriteEndArray();
                break;
        }
    }
}
