using Mono.Cecil;
using Mono.Cecil.Cil;
using Mono.Cecil.Rocks;
using SharpCheck.Host.Running;

namespace SharpCheck.Host.Weaving;

/// <summary>Rewrites the calls that would go differently in a worker than in a process of the program's own.</summary>
internal static class Surroundings
{
    public static void Weave(MethodDefinition method)
    {
        foreach (var instruction in method.Body.Instructions.ToList())
        {
            switch (instruction.OpCode.Code, instruction.Operand as MethodReference)
            {
                case (Code.Newobj, { DeclaringType: { Name: "Thread", Namespace: "System.Threading" } }):
                    method.Body.SimplifyMacros();
                    var track = Import(typeof(ProgramThreads), nameof(ProgramThreads.Track));
                    method.Body.GetILProcessor().InsertAfter(instruction, Instruction.Create(OpCodes.Call, track));
                    break;
                case (Code.Callvirt, { Name: "get_Location" or "get_CodeBase", DeclaringType.FullName: "System.Reflection.Assembly" } getter)
                    when instruction.Previous.OpCode != OpCodes.Constrained:
                    (instruction.OpCode, instruction.Operand) = (OpCodes.Call, Import(typeof(ProgramSurroundings), getter.Name["get_".Length..]));
                    break;
                case (Code.Call, { Name: "GetCommandLineArgs", DeclaringType.FullName: "System.Environment" }):
                    instruction.Operand = Import(typeof(ProgramSurroundings), nameof(ProgramSurroundings.GetCommandLineArgs));
                    break;
            }
        }

        MethodReference Import(Type type, string name) => method.Module.ImportReference(type.GetMethod(name));
    }
}
