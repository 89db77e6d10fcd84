using System.Collections.Concurrent;
using System.Reflection;
using SharpCheck.Host.Weaving;

namespace SharpCheck.Host.Tapping.LateBinding;

/// <summary>
/// What a thunk calls around reflection, and around a call through an interface that TorchSharp may implement. Where the
/// call lands in TorchSharp, it is reported as a call of that member.
/// </summary>
public static class Indirect
{
    private static readonly ConcurrentDictionary<(int SiteId, Type Receiver), int?> Dispatched = new();

    public static object? Before(int siteId, object?[] arguments)
    {
        var place = Tap.SiteAt(siteId);
        Stacks.MoveTo(place.File, place.Line, place.Column);
        if (!Tap.IsFollowing)
        {
            return null;
        }
        if (!TapRules.IsReflection(place.Type, place.Name))
        {
            return arguments[0] is { } receiver && Dispatched.GetOrAdd((siteId, receiver.GetType()), Dispatch) is { } landed ? Tap.Before(landed, arguments) : null;
        }
        var request = new ReflectionRequest(place, arguments);
        if (ReflectedCall.Begin(request) is { } call)
        {
            return call;
        }
        foreach (var member in request.Candidates)
        {
            ReportIfHidden(member, place, isReported: true);
        }
        return place.Name == "CreateInstance" || (request.IsPlainCall && request.Candidates is [ConstructorInfo]) ? place : null;
    }

    public static void After(object? frame, object? result, object?[]? arguments)
    {
        switch (frame)
        {
            case ReflectedCall call: call.End(result, null); break;
            case CallSite place: Created(result, place); break;
            default: Tap.After(frame, result, arguments); break;
        }
    }

    public static void Threw(Exception error, object? frame)
    {
        (frame as ReflectedCall)?.End(null, error);
        Tap.Threw(error, frame as Frame);
    }

    /// <summary>Code that was made at run time is about to call a method that is not TorchSharp's.</summary>
    public static void Leaves(MethodBase method, int siteId)
    {
        var place = Tap.SiteAt(siteId);
        Stacks.MoveTo(place.File, place.Line, place.Column);
        ReportIfHidden(method, place);
    }

    /// <summary>For a member that is used with no event. <paramref name="isReported"/> counts those that a woven call would report.</summary>
    internal static void ReportIfHidden(MemberInfo? member, CallSite place, bool isReported = false)
    {
        if (member?.DeclaringType is not { } owner)
        {
            return;
        }
        var name = member is ConstructorInfo ? $"new {owner.Name}" : member.Name;
        if (Members.IsUnwoven(owner.Assembly))
        {
            LateSites.ReportUnfollowed("Assembly", name, place);
        }
        else if (Members.IsTorchSharp(owner) && !name.StartsWith("get_", StringComparison.Ordinal)
            && (member is MethodBase { IsPublic: false } or FieldInfo { IsPublic: false } || !owner.IsVisible || (isReported && Members.Of(member as MethodBase) is { IsPlumbing: false })))
        {
            LateSites.ReportUnfollowed("Reflection", name, place);
        }
    }

    /// <summary><c>new T()</c> names its class nowhere but in its result.</summary>
    private static void Created(object? made, CallSite place)
    {
        var type = made?.GetType();
        if (place.Parameters.Count == 0)
        {
            ReportIfHidden(type?.GetConstructor([]), place, isReported: true);
        }
        if (type is not null && Members.IsOwnModule(type))
        {
            Tap.Constructed(made!, LateSites.Of(Members.Constructed(type), place));
        }
    }

    private static int? Dispatch((int SiteId, Type Receiver) call)
    {
        var place = Tap.SiteAt(call.SiteId);
        var targets =
            from contract in call.Receiver.IsArray ? [] : call.Receiver.GetInterfaces()
            where contract.Name.Split('`')[0] == place.Type.Split('.')[^1]
            let map = call.Receiver.GetInterfaceMap(contract)
            from pair in map.InterfaceMethods.Zip(map.TargetMethods)
            where pair.First.Name == place.Name && Members.IsTorchSharp(pair.Second.DeclaringType)
            select Members.Of(pair.Second)?.Site;
        var site = targets.FirstOrDefault(each => each is not null && each.Parameters.Select(Type).SequenceEqual(place.Parameters.Select(Type)));
        // What the program leaves out has the interface's default, which is the program's own choice.
        return site is null ? null : LateSites.Of(site with { Parameters = [.. site.Parameters.Select(each => each with { Omitted = false })] }, place);

        static string Type(SiteParameter parameter) => parameter.Type;
    }
}
