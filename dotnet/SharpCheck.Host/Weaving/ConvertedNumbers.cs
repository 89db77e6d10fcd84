using Mono.Cecil;
using Mono.Cecil.Cil;

namespace SharpCheck.Host.Weaving;

/// <summary>Finds the arguments that are written as numbers, and that C# turns into tensors, as in <c>where(mask, x, 0.0)</c>.</summary>
internal static class ConvertedNumbers
{
    /// <summary>For each call that has any, their positions among its parameters. It needs the body as it was compiled.</summary>
    public static ILookup<Instruction, int> In(MethodBody body) =>
        body.Instructions
            .Where(each => each.Operand is MethodReference { Name: "op_Implicit", ReturnType.Name: "Tensor", Parameters: [var number] } conversion
                && TapRules.IsTorchSharp(conversion.DeclaringType) && (number.ParameterType.IsPrimitive || number.ParameterType.Name is "Scalar" or "Complex"))
            // One branch of `a ? b : c` says nothing of the other.
            .Where(conversion => conversion.Next.OpCode.FlowControl != FlowControl.Branch && !body.Instructions.Any(each => each.Operand == conversion.Next))
            .Select(UseOf)
            .Where(use => use.Position >= 0)
            .ToLookup(use => use.Call, use => use.Position);

    /// <summary>Follows the stack to whatever takes the value off it. The position is negative unless that is as an argument.</summary>
    private static (Instruction Call, int Position) UseOf(Instruction made)
    {
        var (above, at) = (0, made.Next);
        while (Pops(at) <= above)
        {
            above += Pushes(at) - Pops(at);
            at = at.OpCode.FlowControl == FlowControl.Branch && at.Operand is Instruction ahead && ahead.Offset > at.Offset ? ahead : at.Next;
        }
        return (at, at.Operand is MethodReference target ? target.Parameters.Count - 1 - above : -1);
    }

    private static int Pops(Instruction instruction) => instruction.OpCode switch
    {
        { FlowControl: FlowControl.Return or FlowControl.Throw } or { StackBehaviourPop: StackBehaviour.PopAll } or { Code: Code.Calli } => int.MaxValue,
        { StackBehaviourPop: StackBehaviour.Varpop } call when instruction.Operand is MethodReference target =>
            target.Parameters.Count + (target.HasThis && call != OpCodes.Newobj ? 1 : 0),
        { StackBehaviourPop: var pops } => Count(pops),
    };

    private static int Pushes(Instruction instruction) => instruction.OpCode.StackBehaviourPush == StackBehaviour.Varpush
        ? ((MethodReference)instruction.Operand).ReturnType is { MetadataType: MetadataType.Void } or IModifierType { ElementType.MetadataType: MetadataType.Void } ? 0 : 1
        : Count(instruction.OpCode.StackBehaviourPush);

    // The names list the values, as in Popref_popi_popr4.
    private static int Count(StackBehaviour values) => values is StackBehaviour.Pop0 or StackBehaviour.Push0 ? 0 : values.ToString().Split('_').Length;
}
