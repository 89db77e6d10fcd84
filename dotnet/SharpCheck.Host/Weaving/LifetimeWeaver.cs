using Mono.Cecil;
using Mono.Cecil.Cil;
using SharpCheck.Host.Lifetimes;

namespace SharpCheck.Host.Weaving;

/// <summary>Gives a place to the calls in one method that make or dispose tensors, and have no event.</summary>
internal sealed class LifetimeWeaver(TapEmitter emitter, MethodDefinition method)
{
    private static readonly HashSet<string> Unheard =
        ["Dispose", "DisposeEverything", "DisposeEverythingBut", "DecoupleFromNativeHandle", Act.WrappedScope, "ToString", "str", "jlstr", "npstr", "cstr", "print"];

    private readonly Dictionary<Instruction, SequencePoint> usings = UsingsIn(method);

    public static bool Collects(Instruction call) =>
        call.OpCode == OpCodes.Call && call.Operand is MethodReference { Name: "Collect", DeclaringType.FullName: "System.GC" };

    /// <summary>Returns the instruction that now makes the call.</summary>
    public Instruction Weave(Instruction call, Origin origin)
    {
        var target = (MethodReference)call.Operand;
        if (Collects(call))
        {
            Follow(call, emitter.Method(typeof(TensorHooks), nameof(TensorHooks.Collected)));
        }
        else if (Unheard.Contains(target.Name) && MayReachTorchSharp(call, target.DeclaringType))
        {
            var (name, at) = usings.TryGetValue(call, out var point)
                ? (Act.Using, new Origin(point.Document.Url, new(point.StartLine, point.StartColumn), null))
                : (target.Name, origin);
            Instruction[] named = [Instruction.Create(OpCodes.Ldstr, Signatures.DottedName(target.DeclaringType)), Instruction.Create(OpCodes.Ldstr, name)];
            call = Edits.InsertBefore(method, call, [.. named, .. TapEmitter.CallWithPlace(emitter.Method(typeof(TensorHooks), nameof(TensorHooks.Begin)), at)]);
            Follow(call, emitter.Method(typeof(TensorHooks), nameof(TensorHooks.End)));
        }
        return call;
    }

    /// <summary>Every <c>foreach</c> over a list disposes a struct.</summary>
    private static bool MayReachTorchSharp(Instruction call, TypeReference owner) => TapRules.IsTorchSharp(owner)
        || (owner.FullName == "System.IDisposable" && !(call.Previous?.OpCode == OpCodes.Constrained && call.Previous.Operand is TypeReference { IsValueType: true }));

    /// <summary>The statement of a <c>using</c> is the last before its try block, and its finally block has none.</summary>
    private static Dictionary<Instruction, SequencePoint> UsingsIn(MethodDefinition method)
    {
        Dictionary<Instruction, SequencePoint> found = [];
        foreach (var handler in method.Body.ExceptionHandlers.Where(each => each.HandlerType == ExceptionHandlerType.Finally))
        {
            var points = method.DebugInformation.SequencePoints.Where(point => !point.IsHidden);
            var statement = points.LastOrDefault(point => point.Offset < handler.TryStart.Offset);
            var written = points.FirstOrDefault(point => point.Offset >= handler.HandlerStart.Offset)?.Offset ?? int.MaxValue;
            for (var each = handler.HandlerStart; statement is not null && each != handler.HandlerEnd && each.Offset < written; each = each.Next)
            {
                found[each] = statement;
            }
        }
        return found;
    }

    private void Follow(Instruction call, MethodReference hook)
    {
        // F# makes tail calls, after which nothing can come.
        if (call.Previous?.OpCode == OpCodes.Tail)
        {
            call.Previous.OpCode = OpCodes.Nop;
        }
        Edits.InsertAfter(method, call, [Instruction.Create(OpCodes.Call, hook)]);
    }
}
