using Mono.Cecil;
using Mono.Cecil.Cil;
using Mono.Cecil.Rocks;
using SharpCheck.Host.Tapping;

namespace SharpCheck.Host.Weaving;

/// <summary>Has a module tell <see cref="HostDraws"/> of the random numbers that it draws without TorchSharp.</summary>
internal static class HostDrawWeaver
{
    private const string RandomType = "System.Random";

    public static void Weave(ModuleDefinition module)
    {
        var methods = Weaver.Methods(module);
        HashSet<MethodReference> drawing = [.. methods.Where(method => Callees(method).Any(IsRandoms))];
        foreach (var method in methods.Where(method => Callees(method).Any(each => drawing.Contains(each.GetElementMethod()) || IsRandoms(each) || HiddenKind(each) is not null)))
        {
            method.Body.SimplifyMacros();
            var makesNormal = drawing.Contains(method) && MakesNormal(method);
            foreach (var (instruction, place) in Places(method))
            {
                if (makesNormal && instruction.OpCode == OpCodes.Ret)
                {
                    Edits.InsertBefore(method, instruction, [Instruction.Create(OpCodes.Dup), Instruction.Create(OpCodes.Conv_R8), Text(place), Call(module, nameof(HostDraws.Normal))]);
                }
                else if (instruction.OpCode.Code is Code.Call or Code.Callvirt && instruction.Previous?.OpCode.OpCodeType != OpCodeType.Prefix)
                {
                    WeaveCall(method, instruction, makesNormal ? "" : place, drawing);
                }
            }
        }
    }

    private static void WeaveCall(MethodDefinition method, Instruction call, string place, HashSet<MethodReference> drawing)
    {
        var (target, module) = ((MethodReference)call.Operand, method.Module);
        if (StandIn(call, target, module) is { } standIn)
        {
            (call.OpCode, call.Operand) = (OpCodes.Call, standIn);
            Edits.InsertBefore(method, call, [Text(place)]);
        }
        else if (place.Length > 0 && drawing.Contains(target.GetElementMethod()))
        {
            var moved = Edits.InsertBefore(method, call, [Text(place), Call(module, nameof(HostDraws.SetCaller))]);
            Edits.InsertAfter(method, moved, [Instruction.Create(OpCodes.Ldnull), Call(module, nameof(HostDraws.SetCaller))]);
        }
        else if (HiddenKind(target) is { } kind)
        {
            Edits.InsertBefore(method, call, [Text(kind), Text(place), Call(module, nameof(HostDraws.Hidden))]);
        }
    }

    private static MethodReference? StandIn(Instruction call, MethodReference target, ModuleDefinition module)
    {
        // The stand-in's call is virtual, so `base.Next()` in an override must stay as it is.
        if (!IsRandoms(target) || (call.OpCode == OpCodes.Call && target is not GenericInstanceMethod))
        {
            return null;
        }
        var found = typeof(HostDraws).GetMethods().SingleOrDefault(each => each.Name == target.Name
            && each.GetParameters().Skip(1).SkipLast(1).Select(it => it.ParameterType.IsArray).SequenceEqual(target.Parameters.Select(it => it.ParameterType.IsArray)));
        return (found, target) switch
        {
            (null, _) => null,
            (_, GenericInstanceMethod generic) => Signatures.Instantiate(module.ImportReference(found), generic.GenericArguments),
            _ => module.ImportReference(found),
        };
    }

    private static string? HiddenKind(MethodReference target) => target switch
    {
        { Name: "NewGuid", DeclaringType.FullName: "System.Guid" } => "guid",
        _ when target.DeclaringType.Scope == target.Module || target.DeclaringType.Scope?.Name == typeof(HostDraws).Assembly.GetName().Name => null,
        _ when IsRandoms(target) || target.DeclaringType.Name == "RandomNumberGenerator" => "hidden",
        _ when target.DeclaringType.Namespace is "MathNet.Numerics.Distributions" or "MathNet.Numerics.Random" => "hidden",
        _ => target.Parameters.Any(each => each.ParameterType.FullName == RandomType) ? "hidden" : null,
    };

    /// <summary>.NET has no normal draw, so programs write out Box and Muller's formula, or Marsaglia's.</summary>
    private static bool MakesNormal(MethodDefinition method) =>
        method.ReturnType.MetadataType is MetadataType.Double or MetadataType.Single
        && method.Body.Instructions.All(each => each.OpCode != OpCodes.Tail)
        && Callees(method).Select(each => each.Name).ToHashSet().IsSupersetOf(["Log", "Sqrt"]);

    private static bool IsRandoms(MethodReference target) => target is { DeclaringType.FullName: RandomType, HasThis: true, Name: not ".ctor" };

    private static IEnumerable<MethodReference> Callees(MethodDefinition method) => method.Body.Instructions.Select(each => each.Operand).OfType<MethodReference>();

    /// <summary>The index tells apart the calls of one statement. A plus marks one such as <c>i + random.Next(n - i)</c>.</summary>
    private static List<(Instruction, string)> Places(MethodDefinition method)
    {
        var points = method.DebugInformation.GetSequencePointMapping();
        var statement = "1 1 ";
        List<(Instruction, string)> places = [];
        foreach (var (index, instruction) in method.Body.Instructions.Index())
        {
            if (points.TryGetValue(instruction, out var point) && !point.IsHidden)
            {
                statement = $"{point.StartLine} {point.StartColumn} {point.Document.Url}";
            }
            var isAddedTo = instruction.Next?.OpCode == OpCodes.Add || instruction.Next?.Next?.OpCode == OpCodes.Add;
            places.Add((instruction, $"{(isAddedTo ? "+" : "")}{index} {statement}"));
        }
        return places;
    }

    private static Instruction Text(string text) => Instruction.Create(OpCodes.Ldstr, text);

    private static Instruction Call(ModuleDefinition module, string name) => Instruction.Create(OpCodes.Call, module.ImportReference(typeof(HostDraws).GetMethod(name)));
}
