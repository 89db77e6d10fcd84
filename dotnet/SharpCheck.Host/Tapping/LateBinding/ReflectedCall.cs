using System.Reflection;
using SharpCheck.Host.Weaving;

namespace SharpCheck.Host.Tapping.LateBinding;

/// <summary>A call into TorchSharp that reflection is making.</summary>
internal sealed class ReflectedCall
{
    private readonly ReflectionRequest request;
    private readonly object?[] given;
    private readonly CallSite site;
    private readonly object? frame;

    private ReflectedCall(ReflectionRequest request, Member member, ParameterInfo[] parameters, object?[] values)
    {
        (this.request, given) = (request, [.. request.Array]);
        // A program that passes a parameter's own default may have meant to leave it out.
        site = member.Site with { Parameters = [.. member.Site.Parameters.Zip(request.Values, (each, value) => value is Missing ? each with { Omitted = true } : each)] };
        foreach (var (at, parameter) in parameters.Take(given.Length).Index())
        {
            if (given[at] is not Missing && !member.IsPlumbing && TapRules.IsPrefetched(parameter.Name, parameter.ParameterType.Name))
            {
                var prefetch = typeof(Tap).GetMethod(nameof(Tap.Prefetch))!.MakeGenericMethod(parameter.ParameterType.GenericTypeArguments);
                request.Array[at] = values[at] = prefetch.Invoke(null, [values[at]]);
            }
        }
        var siteId = LateSites.Of(site, request.Place);
        frame = member.IsPlumbing ? Plumbing.Before(siteId, WithReceiver(values)) : Tap.Before(siteId, WithReceiver(values));
    }

    /// <summary>Null unless it is certain which member of TorchSharp is called, and with what.</summary>
    public static ReflectedCall? Begin(ReflectionRequest request)
    {
        var fitting =
            from method in request.Candidates.OfType<MethodBase>()
            let member = Members.Of(method)
            where member is not null && request.IsPlainCall && (!member.Site.HasReceiver() || method.DeclaringType!.IsInstanceOfType(request.Receiver))
            where method is not MethodInfo { ReturnType.IsByRefLike: true }
            let parameters = method.GetParameters()
            select (Member: member, Parameters: parameters, Values: Converted(request.Values, parameters));
        return fitting.Where(each => each.Values is not null).ToList() is [var only] ? new(request, only.Member, only.Parameters, only.Values!) : null;
    }

    public void End(object? result, Exception? error)
    {
        if (error is null)
        {
            var assigned = site.Parameters.Any(each => each.ByRef) ? WithReceiver([.. request.Values]) : null;
            Tap.After(frame, result, assigned);
        }
        else
        {
            Tap.Threw(request.WrapsExceptions && error is TargetInvocationException { InnerException: { } thrown } ? thrown : error, frame);
        }
        foreach (var at in Enumerable.Range(0, given.Length).Where(at => request.Array[at] is IPrefetched))
        {
            request.Array[at] = given[at];
        }
    }

    /// <summary>As the member will get them. Null if they do not fit it.</summary>
    private static object?[]? Converted(object?[] values, ParameterInfo[] parameters)
    {
        try
        {
            return values.Length == parameters.Length ? [.. values.Zip(parameters, Converted)] : null;
        }
        catch (Exception error) when (error is InvalidCastException or ArgumentException or NotSupportedException)
        {
            return null;
        }
    }

    /// <summary>An array's element widens a number, and makes a zero of null, just as reflection does.</summary>
    private static object? Converted(object? value, ParameterInfo parameter)
    {
        var cell = Array.CreateInstance(parameter.ParameterType.IsByRef ? parameter.ParameterType.GetElementType()! : parameter.ParameterType, 1);
        cell.SetValue(value is Missing ? parameter.DefaultValue : value, 0);
        return cell.GetValue(0);
    }

    private object?[] WithReceiver(object?[] values) => site.HasReceiver() ? [request.Receiver, .. values] : values;
}
