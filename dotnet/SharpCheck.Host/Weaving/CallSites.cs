using Mono.Cecil;

namespace SharpCheck.Host.Weaving;

/// <summary>Describes a call as a site, whether the weaver has found it or the program has bound it at run time.</summary>
internal static class CallSites
{
    public static CallSite Describe(MethodReference target, SiteKind kind, Origin origin)
    {
        var parameters = target.Resolve().Parameters.Select(parameter => new SiteParameter(
            parameter.Name,
            Signatures.ShortName(Signatures.Close(target.Parameters[parameter.Index].ParameterType, target)),
            parameter.IsOptional,
            parameter.IsOptional ? origin.Source?.Omitted.Contains(parameter.Index) : false,
            DefaultOf(parameter),
            parameter.ParameterType.IsByReference));
        return new(
            origin.Position.Line,
            origin.Position.Column,
            Signatures.DottedName(target.DeclaringType),
            CurrentName(target),
            kind,
            [.. parameters],
            Signatures.ShortName(Signatures.Close(target.ReturnType, target)))
        { File = origin.File, ZeroIsDtype = origin.Source?.ZeroIsDtype ?? false };
    }

    public static CallSite Constructed(TypeReference module, Origin origin) =>
        new(origin.Position.Line, origin.Position.Column, Signatures.DottedName(module), ".ctor", SiteKind.Constructed, [], module.Name) { File = origin.File };

    /// <summary>Before 0.102.5, <c>Tensor.grad</c> was a method. That name means <c>autograd.grad</c> to every check.</summary>
    private static string CurrentName(MethodReference target) => target is { Name: "grad", DeclaringType.Name: "Tensor" } ? "get_grad" : target.Name;

    /// <summary>The default, where it is a plain number or a Boolean.</summary>
    private static object? DefaultOf(ParameterDefinition parameter)
    {
        var type = Signatures.ElementOf(parameter.ParameterType, "Nullable`1") ?? parameter.ParameterType;
        return !type.IsPrimitive ? null : parameter.Constant switch
        {
            float single => float.IsFinite(single) ? (double)single : null,
            double real => double.IsFinite(real) ? real : null,
            var constant => constant,
        };
    }
}
