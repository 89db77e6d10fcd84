using Mono.Cecil;
using Mono.Cecil.Cil;
using SharpCheck.Host.Tapping;

namespace SharpCheck.Host.Weaving;

/// <summary>Weaves the places where TorchSharp's code runs, and the program's IL has no call that names it.</summary>
internal sealed class PlumbingWeaver(TapEmitter emitter, List<CallSite> sites)
{
    /// <summary>For a call into the framework, which may enumerate what it is given, or make text of it.</summary>
    public void WeaveFrameworkCall(MethodDefinition method, Instruction call, Origin origin)
    {
        var target = (MethodReference)call.Operand;
        var isConstrained = call.Previous?.OpCode == OpCodes.Constrained;
        if (isConstrained || !target.DeclaringType.GetElementType().FullName.StartsWith("System.", StringComparison.Ordinal))
        {
            return;
        }
        if (target.Name == "GetEnumerator" && Signatures.ElementOf(target.DeclaringType, "IEnumerable`1") is { } element)
        {
            Edits.InsertBefore(method, call, Watch(element, origin));
        }
        else if (target is { Name: "GetEnumerator", DeclaringType.FullName: "System.Collections.IEnumerable" })
        {
            Edits.InsertBefore(method, call, TapEmitter.CallWithPlace(emitter.Method(typeof(Sequences), nameof(Sequences.WatchUntyped)), origin));
        }
        else if (target is { Name: "get_Item" or "TryGetValue" or "get_Value" or "Deconstruct", DeclaringType: GenericInstanceType { GenericArguments: [_, { FullName: "TorchSharp.torch/Tensor" }], Namespace: "System.Collections.Generic" } })
        {
            WeaveEntryRead(method, call, origin);
        }
        else if (MayShowDevice(target))
        {
            Edits.InsertBefore(method, call, [Instruction.Create(OpCodes.Dup), .. TapEmitter.CallWithPlace(emitter.Method(typeof(Plumbing), nameof(Plumbing.Shows)), origin)]);
        }
        else if (target.Name != "AsEnumerable")
        {
            WatchArguments(method, call, origin);
        }
    }

    /// <summary>For a call of TorchSharp's own <c>GetEnumerator</c>, before any thunk takes its place.</summary>
    public Instruction WeaveEnumeration(MethodDefinition method, Instruction call, Origin origin)
    {
        var target = (MethodReference)call.Operand;
        var element = Signatures.ElementOf(Signatures.Close(target.ReturnType, target), "IEnumerator`1")!;
        if (target.DeclaringType.Name == "TensorAccessor`1")
        {
            var sequence = Signatures.Instantiate(method.Module.ImportReference(typeof(IEnumerable<>)), [element]);
            call.OpCode = OpCodes.Callvirt;
            call.Operand = new MethodReference(target.Name, Signatures.Instantiate(target.ReturnType.GetElementType(), sequence.ElementType.GenericParameters), sequence) { HasThis = true };
            return Edits.InsertBefore(method, call, Watch(element, origin));
        }
        var moved = Edits.InsertBefore(method, call, [Instruction.Create(OpCodes.Dup)]);
        Edits.InsertAfter(method, moved, TapEmitter.CallWithPlace(Signatures.Instantiate(emitter.Method(typeof(Sequences), nameof(Sequences.WatchSteps)), [element]), origin));
        return moved;
    }

    public void WeaveFieldRead(MethodDefinition method, Instruction load, Origin origin)
    {
        var (field, at) = ((FieldReference)load.Operand, origin.Position);
        sites.Add(new(at.Line, at.Column, Signatures.DottedName(field.DeclaringType), field.Name, SiteKind.Static, [], field.FieldType.Name) { File = origin.File });
        (load.OpCode, load.Operand) = (OpCodes.Ldc_I4, sites.Count - 1);
        var read = Signatures.Instantiate(emitter.Method(typeof(Plumbing), nameof(Plumbing.ReadField)), [field.FieldType]);
        Edits.InsertAfter(method, load, [Instruction.Create(OpCodes.Call, read)]);
    }

    /// <summary>For an instruction that stores the value on top of the stack in a member. Returns the one that now does so.</summary>
    public Instruction WeaveAssignment(MethodDefinition method, Instruction store, TypeReference owner, TypeReference stored, Origin origin)
    {
        if (origin.Position.Line == 0 || !TapRules.MayBePart(stored) || !TapRules.IsOwnModule(owner))
        {
            return store;
        }
        var part = new SiteParameter("part", "Object", false, false, null, false);
        sites.Add(new(origin.Position.Line, origin.Position.Column, "Assignment", "assign", SiteKind.Static, [part], "Void") { File = origin.File });
        var report = Instruction.Create(OpCodes.Call, emitter.Method(typeof(Assignments), nameof(Assignments.Report)));
        return Edits.InsertBefore(method, store, [Instruction.Create(OpCodes.Dup), Instruction.Create(OpCodes.Ldc_I4, sites.Count - 1), report]);
    }

    /// <summary>Whether it makes text of a tensor's elements. <c>ToString()</c> alone gives only the shape.</summary>
    public static bool ShowsElements(MethodReference target) => TapRules.IsTorchSharp(target.DeclaringType) && (target.DeclaringType.Name, target.Name) switch
    {
        ("Tensor", "ToString") => target.HasParameters,
        ("TensorExtensionMethods", "print" or "str" or "npstr" or "jlstr" or "cstr") => target.Parameters[0].ParameterType.Name == "Tensor",
        _ => false,
    };

    /// <summary>For a call that <see cref="ShowsElements"/>. Returns the instruction that now makes it.</summary>
    public Instruction WeaveReadout(MethodDefinition method, Instruction call, Origin origin)
    {
        var target = (MethodReference)call.Operand;
        var tensor = new SiteParameter("tensor", "Tensor", false, false, null, false);
        sites.Add(new(origin.Position.Line, origin.Position.Column, "Readout", target.Name, SiteKind.Static, [tensor], "Void") { File = origin.File });
        var above = target.Parameters.Skip(target.HasThis ? 0 : 1).Select(each => new VariableDefinition(each.ParameterType)).ToList();
        above.ForEach(method.Body.Variables.Add);
        return Edits.InsertBefore(method, call,
        [
            .. Enumerable.Reverse(above).Select(each => Instruction.Create(OpCodes.Stloc, each)),
            Instruction.Create(OpCodes.Dup),
            Instruction.Create(OpCodes.Ldc_I4, sites.Count - 1),
            Instruction.Create(OpCodes.Call, emitter.Method(typeof(Readouts), nameof(Readouts.Report))),
            .. above.Select(each => Instruction.Create(OpCodes.Ldloc, each)),
        ]);
    }

    /// <summary>For a call that gives a tensor of a dictionary or of a pair, as its result or in its last argument.</summary>
    private void WeaveEntryRead(MethodDefinition method, Instruction call, Origin origin)
    {
        var target = (MethodReference)call.Operand;
        SiteParameter[] reported = [new("entry", "Tensor", false, false, null, false), new("is_certain", "Boolean", false, false, null, false)];
        sites.Add(new(origin.Position.Line, origin.Position.Column, "StateDict", "read", SiteKind.Static, reported, "Void") { File = origin.File });
        var arguments = target.Parameters.Select(each => new VariableDefinition(Signatures.Close(each.ParameterType, target))).ToList();
        VariableDefinition dictionary = new(method.Module.TypeSystem.Object);
        arguments.Append(dictionary).ToList().ForEach(method.Body.Variables.Add);
        call = Edits.InsertBefore(method, call,
        [
            .. Enumerable.Reverse(arguments).Select(each => Instruction.Create(OpCodes.Stloc, each)),
            Instruction.Create(target.Name is "get_Item" or "TryGetValue" ? OpCodes.Dup : OpCodes.Ldnull),
            Instruction.Create(OpCodes.Stloc, dictionary),
            .. arguments.Select(each => Instruction.Create(OpCodes.Ldloc, each)),
        ]);
        Instruction[] tensor = arguments.Count == 2 ? [Instruction.Create(OpCodes.Ldloc, arguments[1]), Instruction.Create(OpCodes.Ldind_Ref)] : [Instruction.Create(OpCodes.Dup)];
        var report = emitter.Method(typeof(StateDicts), nameof(StateDicts.ReportRead));
        Edits.InsertAfter(method, call, [.. tensor, Instruction.Create(OpCodes.Ldloc, dictionary), Instruction.Create(OpCodes.Ldc_I4, sites.Count - 1), Instruction.Create(OpCodes.Call, report)]);
    }

    private static bool MayShowDevice(MethodReference target) => (target.Name, target.Parameters) switch
    {
        ("ToString", []) => target.DeclaringType.FullName == "System.Object",
        ("AppendFormatted" or "Append" or "Write" or "WriteLine", [var only]) =>
            Signatures.Close(only.ParameterType, target).FullName is "System.Object" or "TorchSharp.torch/Device",
        _ => false,
    };

    private Instruction[] Watch(TypeReference element, Origin origin) =>
        TapEmitter.CallWithPlace(Signatures.Instantiate(emitter.Method(typeof(Sequences), nameof(Sequences.Watch)), [element]), origin);

    /// <summary>The arguments that lie above a sequence on the stack wait in locals.</summary>
    private void WatchArguments(MethodDefinition method, Instruction call, Origin origin)
    {
        var target = (MethodReference)call.Operand;
        var parameters = target.Parameters.SkipWhile(parameter => parameter.ParameterType.Name != "IEnumerable`1").ToList();
        if (parameters.Count == 0)
        {
            return;
        }
        var locals = parameters.Skip(1).Select(each => new VariableDefinition(Signatures.Close(each.ParameterType, target))).ToList();
        locals.ForEach(method.Body.Variables.Add);
        List<Instruction> code = [.. Enumerable.Reverse(locals).Select(local => Instruction.Create(OpCodes.Stloc, local))];
        foreach (var (index, parameter) in parameters.Index())
        {
            code.AddRange(index == 0 ? [] : [Instruction.Create(OpCodes.Ldloc, locals[index - 1])]);
            if (Signatures.ElementOf(parameter.ParameterType, "IEnumerable`1") is { } element)
            {
                code.AddRange(Watch(Signatures.Close(element, target), origin));
            }
        }
        Edits.InsertBefore(method, call, code);
    }
}
