using System.Diagnostics;
using Mono.Cecil;
using Mono.Cecil.Cil;
using SharpCheck.Host.Tapping;
using SharpCheck.Host.Tapping.LateBinding;

namespace SharpCheck.Host.Weaving;

/// <summary>
/// Builds the static method that stands in for one call and reports it. A method of its own is needed because a
/// try block cannot start in the middle of an expression. It lives in the caller's class, to have the same access.
/// </summary>
internal sealed class ThunkBuilder(TapEmitter emitter)
{
    public MethodDefinition Build(
        MethodDefinition caller, MethodReference target, OpCode opcode, TypeReference? constrained, int siteId, CallSite site)
    {
        var thunk = Declare(caller, target, constrained, siteId, site);
        var listener = TapRules.IsPlumbing(target) ? typeof(Plumbing) : TapRules.IsTapped(target) ? typeof(Tap) : typeof(Indirect);
        var body = thunk.Body;
        var il = body.GetILProcessor();
        var frame = new VariableDefinition(caller.Module.TypeSystem.Object);
        var result = thunk.ReturnType.MetadataType == MetadataType.Void ? null : new VariableDefinition(thunk.ReturnType);
        body.InitLocals = true;
        body.Variables.Add(frame);
        if (result is not null)
        {
            body.Variables.Add(result);
        }

        // An object is of no use before its base constructor has run, so it is that call's result.
        var reported = thunk.Parameters.Skip(site.Kind == SiteKind.BaseConstructor ? 1 : 0).ToList();
        PrefetchSequences(il, listener == typeof(Plumbing) ? [] : reported);
        il.Emit(OpCodes.Ldc_I4, siteId);
        Append(emitter.PackArguments(reported));
        il.Emit(OpCodes.Call, emitter.Method(listener, nameof(Tap.Before)));
        il.Emit(OpCodes.Stloc, frame);

        Instruction start = il.Create(OpCodes.Nop), done = il.Create(OpCodes.Ldloc, frame);
        il.Append(start);
        Append(thunk.Parameters.Select(parameter => il.Create(OpCodes.Ldarg, parameter)));
        if (constrained is not null)
        {
            il.Emit(OpCodes.Constrained, constrained);
        }
        il.Emit(opcode, target);
        if (result is not null)
        {
            il.Emit(OpCodes.Stloc, result);
        }
        il.Emit(OpCodes.Leave, done);
        emitter.AppendCatch(body, frame, emitter.Method(listener, nameof(Tap.Threw)), start, done);

        Append(site.Kind == SiteKind.BaseConstructor ? [il.Create(OpCodes.Ldarg_0)] : emitter.Boxed(result));
        Append(site.Parameters.Any(parameter => parameter.ByRef) ? emitter.PackArguments(reported) : [il.Create(OpCodes.Ldnull)]);
        il.Emit(OpCodes.Call, emitter.Method(listener, nameof(Tap.After)));
        if (result is not null)
        {
            il.Emit(OpCodes.Ldloc, result);
        }
        il.Emit(OpCodes.Ret);
        return thunk;

        void Append(IEnumerable<Instruction> instructions) => instructions.ToList().ForEach(il.Append);
    }

    /// <summary>The thunk as <paramref name="caller"/> names it, passing on its generic arguments.</summary>
    public static MethodReference Reference(MethodDefinition thunk, MethodDefinition caller)
    {
        MethodReference reference = thunk;
        var owner = thunk.DeclaringType;
        if (owner.HasGenericParameters)
        {
            reference = new MethodReference(thunk.Name, thunk.ReturnType, Signatures.Instantiate(owner, owner.GenericParameters));
            foreach (var parameter in thunk.Parameters)
            {
                reference.Parameters.Add(new ParameterDefinition(parameter.ParameterType));
            }
            foreach (var parameter in thunk.GenericParameters)
            {
                reference.GenericParameters.Add(new GenericParameter(parameter.Name, reference));
            }
        }
        return caller.HasGenericParameters ? Signatures.Instantiate(reference, caller.GenericParameters) : reference;
    }

    private static MethodDefinition Declare(
        MethodDefinition caller, MethodReference target, TypeReference? constrained, int siteId, CallSite site)
    {
        var returns = site.Kind == SiteKind.New ? target.DeclaringType : Signatures.Close(target.ReturnType, target);
        var thunk = new MethodDefinition($"<tap>{siteId}", MethodAttributes.Private | MethodAttributes.Static, returns);
        thunk.CustomAttributes.Add(new(caller.Module.ImportReference(typeof(StackTraceHiddenAttribute).GetConstructor([]))));
        // Signatures name generic parameters by position, so the caller's types stay valid in a method with the same list.
        foreach (var original in caller.GenericParameters)
        {
            var copy = new GenericParameter(original.Name, thunk) { Attributes = original.Attributes };
            foreach (var constraint in original.Constraints)
            {
                copy.Constraints.Add(new GenericParameterConstraint(constraint.ConstraintType));
            }
            thunk.GenericParameters.Add(copy);
        }
        if (target.HasThis && site.Kind != SiteKind.New)
        {
            thunk.Parameters.Add(new("this", ParameterAttributes.None, constrained is null ? target.DeclaringType : new ByReferenceType(constrained)));
        }
        foreach (var (parameter, described) in target.Parameters.Zip(site.Parameters))
        {
            thunk.Parameters.Add(new(described.Name, ParameterAttributes.None, Signatures.Close(parameter.ParameterType, target)));
        }
        caller.DeclaringType.Methods.Add(thunk);
        return thunk;
    }

    private void PrefetchSequences(ILProcessor il, IEnumerable<ParameterDefinition> parameters)
    {
        foreach (var parameter in parameters.Where(parameter => TapRules.IsPrefetched(parameter.Name, parameter.ParameterType.Name)))
        {
            il.Emit(OpCodes.Ldarg, parameter);
            il.Emit(OpCodes.Call, Signatures.Instantiate(emitter.Method(nameof(Tap.Prefetch)), ((GenericInstanceType)parameter.ParameterType).GenericArguments));
            il.Emit(OpCodes.Starg, parameter);
        }
    }
}
