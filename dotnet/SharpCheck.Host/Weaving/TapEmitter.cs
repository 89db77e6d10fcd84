using Mono.Cecil;
using Mono.Cecil.Cil;
using SharpCheck.Host.Tapping;

namespace SharpCheck.Host.Weaving;

/// <summary>Emits the pieces of IL that thunks and callbacks share.</summary>
internal sealed class TapEmitter(ModuleDefinition module)
{
    private readonly Dictionary<(Type, string), MethodReference> imported = [];

    public MethodReference Method(string name) => Method(typeof(Tap), name);

    public MethodReference Method(Type owner, string name)
    {
        if (!imported.TryGetValue((owner, name), out var method))
        {
            imported[(owner, name)] = method = module.ImportReference(owner.GetMethod(name));
        }
        return method;
    }

    /// <summary>Calls a method whose last parameters are a file, a line and a column.</summary>
    public static Instruction[] CallWithPlace(MethodReference callee, Origin origin) =>
    [
        Instruction.Create(OpCodes.Ldstr, origin.File),
        Instruction.Create(OpCodes.Ldc_I4, origin.Position.Line),
        Instruction.Create(OpCodes.Ldc_I4, origin.Position.Column),
        Instruction.Create(OpCodes.Call, callee),
    ];

    /// <summary>Pushes an <c>object[]</c> of the parameters' current values.</summary>
    public IEnumerable<Instruction> PackArguments(IList<ParameterDefinition> parameters)
    {
        yield return Instruction.Create(OpCodes.Ldc_I4, parameters.Count);
        yield return Instruction.Create(OpCodes.Newarr, module.TypeSystem.Object);
        foreach (var (index, parameter) in parameters.Index())
        {
            yield return Instruction.Create(OpCodes.Dup);
            yield return Instruction.Create(OpCodes.Ldc_I4, index);
            foreach (var instruction in Boxed(Instruction.Create(OpCodes.Ldarg, parameter), parameter.ParameterType))
            {
                yield return instruction;
            }
            yield return Instruction.Create(OpCodes.Stelem_Ref);
        }
    }

    /// <summary>Pushes a local as an object, or null if there is none.</summary>
    public IEnumerable<Instruction> Boxed(VariableDefinition? local) =>
        local is null ? [Instruction.Create(OpCodes.Ldnull)] : Boxed(Instruction.Create(OpCodes.Ldloc, local), local.VariableType);

    /// <summary>Appends a handler that tells <paramref name="tapMethod"/> of an exception and lets it go on.</summary>
    public void AppendCatch(MethodBody body, VariableDefinition frame, MethodReference tapMethod, Instruction tryStart, Instruction after)
    {
        var start = Instruction.Create(OpCodes.Ldloc, frame);
        body.Instructions.Add(start);
        body.Instructions.Add(Instruction.Create(OpCodes.Call, tapMethod));
        body.Instructions.Add(Instruction.Create(OpCodes.Rethrow));
        body.Instructions.Add(after);
        foreach (var inner in body.ExceptionHandlers)
        {
            inner.HandlerEnd ??= start;
        }
        body.ExceptionHandlers.Add(new ExceptionHandler(ExceptionHandlerType.Catch)
        {
            CatchType = module.ImportReference(typeof(Exception)),
            TryStart = tryStart,
            TryEnd = start,
            HandlerStart = start,
            HandlerEnd = after,
        });
    }

    private IEnumerable<Instruction> Boxed(Instruction load, TypeReference type)
    {
        if (Signatures.ElementOf(type, "ReadOnlySpan`1") is { } element)
        {
            return [load, Instruction.Create(OpCodes.Call, Signatures.Instantiate(Method(nameof(Tap.CopySpan)), [element]))];
        }
        if (type is ByReferenceType { ElementType: var target } && Signatures.CanBox(target))
        {
            return [load, Instruction.Create(OpCodes.Ldobj, target), Instruction.Create(OpCodes.Box, target)];
        }
        return Signatures.CanBox(type) ? [load, Instruction.Create(OpCodes.Box, type)] : [Instruction.Create(OpCodes.Ldnull)];
    }
}
