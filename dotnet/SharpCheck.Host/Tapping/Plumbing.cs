using System.Numerics;
using SharpCheck.Host.Weaving;
using TorchSharp;

namespace SharpCheck.Host.Tapping;

/// <summary>
/// What woven code calls for the members that build an argument, read elements or manage memory. They have no twins, so
/// each is reported once it has ended, and only if there is something to check.
/// </summary>
public static class Plumbing
{
    [ThreadStatic]
    private static CallFrame? innermost;

    /// <summary>It is no part of the chain of <see cref="Tap"/>, so the program's code that it runs is followed as usual.</summary>
    internal static CallFrame? Current => innermost;

    public static object? Before(int siteId, object?[] arguments)
    {
        var site = Tap.SiteAt(siteId);
        return Tap.IsFollowing ? Open(siteId, Stacks.MoveTo(site.File, site.Line, site.Column), arguments) : null;
    }

    public static void After(object? frame, object? result, object?[]? _)
    {
        if (frame is CallFrame call)
        {
            call.IsBeingRead = true;
            if (ManagesMemory(call.Site))
            {
                var hasStayed = call.SiteId == BuiltInSites.EndScope
                    ? NewerMembers.CurrentDisposeScope == call.Arguments[0]
                    : call.Context is DisposeScope scope && scope.Contains((IDisposable)call.Arguments[0]!);
                Close(call, null, null, tells: hasStayed);
                return;
            }
            Close(call, result, null, IsWorthTelling(call, result));
        }
    }

    public static void Threw(Exception error, object? frame)
    {
        if (frame is CallFrame call)
        {
            Close(call, null, error, tells: true);
        }
    }

    /// <summary>Stands in for reading a static field of <typeparamref name="T"/>, such as <c>TensorIndex.Colon</c>.</summary>
    public static T ReadField<T>(int siteId) => Tap.Within(Before(siteId, []), () => (T)typeof(T).GetField(Tap.SiteAt(siteId).Name)!.GetValue(null)!);

    /// <summary>The framework is about to make text of this value, with a call that is not woven.</summary>
    public static void Shows(object? value, string file, int line, int column)
    {
        if (value?.GetType() == typeof(torch.Device) && Tap.IsFollowing)
        {
            Stacks.MoveTo(file, line, column);
            Tap.Within(Before(BuiltInSites.DeviceText, [value]), value.ToString);
        }
    }

    internal static CallFrame Open(int siteId, Place place, object?[] arguments)
    {
        var call = innermost = new CallFrame(innermost, 0, siteId, Tap.SiteAt(siteId), arguments) { Place = place };
        if (call.Site.Name is "MoveToOuterDisposeScope" or "DetachFromDisposeScope" && arguments is [torch.Tensor tensor])
        {
            call.Context = Fields.Read(tensor, "<OwningDisposeScope>k__BackingField");
        }
        else if (Elements.AreReadBy(call.Site))
        {
            // Another thread's call could change them between the read and its check.
            Tap.Turn.Wait();
        }
        return call;
    }

    internal static void Close(CallFrame call, object? result, Exception? error, bool tells)
    {
        var hasTurn = Elements.AreReadBy(call.Site);
        if (tells)
        {
            if (!hasTurn)
            {
                Tap.Turn.Wait();
            }
            call.Arguments = hasTurn ? [Elements.TensorOf(call.Arguments[0]!), .. call.Arguments[1..]]
                // A lazy sequence must not be read again, so all that is told is which are null.
                : ManagesMemory(call.Site) ? [.. call.Arguments.Select(each => (object)(each is null))]
                : call.Arguments;
            Tap.TellOfPlumbing(call, result, error);
        }
        if (hasTurn || tells)
        {
            Tap.Turn.Release();
        }
        innermost = (CallFrame?)call.Outer;
        Fields.ReportMissing(call.Site);
    }

    private static bool ManagesMemory(CallSite site) => site.Type is "TorchSharp.DisposeScope" || site.Name.EndsWith("DisposeScope", StringComparison.Ordinal);

    /// <summary>The commonest of these calls are spared their events where the result is plainly right.</summary>
    private static bool IsWorthTelling(CallFrame call, object? result) => (result, call.Arguments) switch
    {
        (Scalar scalar, [var number]) => !Holds(scalar, number),
        _ when Elements.AreReadBy(call.Site) => call.Site.Name switch
        {
            "get_Item" => !Elements.Holds(call.Arguments[0]!, call.Arguments[1] as long[], result!),
            "get_Count" => Elements.CountOf(call.Arguments[0]!) != (long)result!,
            _ => true,
        },
        _ => true,
    };

    private static bool Holds(Scalar scalar, object? number) => (scalar.Type, number) switch
    {
        (torch.ScalarType.Int64, int or long or short or sbyte or byte) => scalar.ToInt64() == Convert.ToInt64(number),
        (torch.ScalarType.Float64, double or float) => scalar.ToDouble().Equals(Convert.ToDouble(number)),
        (torch.ScalarType.Bool, bool flag) => scalar.ToBoolean() == flag,
        (torch.ScalarType.ComplexFloat64, Complex value) => scalar.ToComplexFloat64().Equals(value),
        _ => false,
    };
}
