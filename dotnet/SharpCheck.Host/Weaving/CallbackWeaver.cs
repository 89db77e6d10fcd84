using Mono.Cecil;
using Mono.Cecil.Cil;
using Mono.Cecil.Rocks;
using SharpCheck.Host.Tapping;

namespace SharpCheck.Host.Weaving;

/// <summary>Makes a method that TorchSharp may call back report its entry and its exit.</summary>
internal sealed class CallbackWeaver(TapEmitter emitter)
{
    public void Weave(MethodDefinition method)
    {
        var body = method.Body;
        body.SimplifyMacros();
        body.InitLocals = true;
        var il = body.GetILProcessor();
        var frame = new VariableDefinition(method.Module.TypeSystem.Object);
        var result = method.ReturnType.MetadataType == MetadataType.Void ? null : new VariableDefinition(method.ReturnType);
        body.Variables.Add(frame);
        if (result is not null)
        {
            body.Variables.Add(result);
        }

        // F# makes tail calls, which cannot leave a try block.
        foreach (var prefix in body.Instructions.Where(instruction => instruction.OpCode == OpCodes.Tail))
        {
            prefix.OpCode = OpCodes.Nop;
        }

        var done = il.Create(OpCodes.Ldloc, frame);
        foreach (var exit in body.Instructions.Where(instruction => instruction.OpCode == OpCodes.Ret).ToList())
        {
            // Changed in place, because branches and handlers point at it.
            (exit.OpCode, exit.Operand) = result is null ? (OpCodes.Nop, null) : (OpCodes.Stloc, result);
            il.InsertAfter(exit, il.Create(OpCodes.Leave, done));
        }

        var start = il.Create(OpCodes.Nop);
        foreach (var (index, instruction) in Prologue(method, frame, start).Index())
        {
            body.Instructions.Insert(index, instruction);
        }
        emitter.AppendCatch(body, frame, emitter.Method(nameof(Tap.Unwound)), start, done);
        emitter.Boxed(result).ToList().ForEach(il.Append);
        il.Emit(OpCodes.Call, emitter.Method(nameof(Tap.Exit)));
        if (result is not null)
        {
            il.Emit(OpCodes.Ldloc, result);
        }
        il.Emit(OpCodes.Ret);
    }

    private List<Instruction> Prologue(MethodDefinition method, VariableDefinition frame, Instruction start)
    {
        var isOverride = TapRules.IsCallbackOverride(method);
        var opened = Instruction.Create(OpCodes.Nop);
        return
        [
            Instruction.Create(OpCodes.Ldstr, isOverride ? method.Name : Callbacks.Key(method.DeclaringType.Name, method.Name)),
            Instruction.Create(OpCodes.Dup),
            Instruction.Create(OpCodes.Call, emitter.Method(nameof(Tap.Expects))),
            Instruction.Create(OpCodes.Brtrue, opened),
            Instruction.Create(OpCodes.Pop),
            Instruction.Create(OpCodes.Br, start),
            opened,
            Instruction.Create(isOverride ? OpCodes.Ldarg_0 : OpCodes.Ldnull),
            // The thunk of a method group takes its receiver first, and the delegate's caller does not pass that.
            .. emitter.PackArguments([.. method.Parameters.Where(parameter => parameter.Name != "this")]),
            Instruction.Create(OpCodes.Call, emitter.Method(nameof(Tap.Enter))),
            Instruction.Create(OpCodes.Stloc, frame),
            start,
        ];
    }
}
