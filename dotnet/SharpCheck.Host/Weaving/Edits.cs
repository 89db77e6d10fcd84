using Mono.Cecil;
using Mono.Cecil.Cil;

namespace SharpCheck.Host.Weaving;

/// <summary>Adds instructions to a method's body.</summary>
internal static class Edits
{
    public static void InsertAfter(MethodDefinition method, Instruction anchor, IEnumerable<Instruction> instructions)
    {
        var at = method.Body.Instructions.IndexOf(anchor);
        foreach (var instruction in instructions)
        {
            method.Body.Instructions.Insert(++at, instruction);
        }
    }

    /// <summary>Before a call and its prefixes. Returns the instruction that now makes the call.</summary>
    public static Instruction InsertBefore(MethodDefinition method, Instruction call, IEnumerable<Instruction> instructions)
    {
        var first = call;
        while (first.Previous?.OpCode.OpCodeType == OpCodeType.Prefix)
        {
            first = first.Previous;
        }
        var moved = Instruction.Create(OpCodes.Nop);
        (moved.OpCode, moved.Operand) = (first.OpCode, first.Operand);
        // The first instruction stays, because branches point at it.
        (first.OpCode, first.Operand) = (OpCodes.Nop, null);
        InsertAfter(method, first, [.. instructions, moved]);
        return first == call ? moved : call;
    }
}
