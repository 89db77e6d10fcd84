// Writes a copy of TorchSharp.dll with faults. Arguments: the original, the copy, and then for each fault
// "CLASS METHOD drops CALLEE", "CLASS METHOD swaps CALLEE" or "CLASS METHOD turns NUMBER NUMBER".
using Mono.Cecil;
using Mono.Cecil.Cil;
using Mono.Cecil.Rocks;

var resolver = new DefaultAssemblyResolver();
resolver.AddSearchDirectory(Path.GetDirectoryName(args[0]));
using var assembly = AssemblyDefinition.ReadAssembly(args[0], new ReaderParameters { AssemblyResolver = resolver });

foreach (var words in args[2..].Select(fault => fault.Split(' ')))
{
    var owner = assembly.MainModule.GetTypes().Single(type => type.FullName == $"TorchSharp.{words[0]}");
    var changed = 0;
    foreach (var body in owner.Methods.Where(method => method.Name == words[1] || method.Name.EndsWith($".{words[1]}")).Select(method => method.Body))
    {
        body.SimplifyMacros();
        var places = body.Instructions.Where(each => words[2] == "turns" ? each.OpCode == OpCodes.Ldc_I4 && $"{each.Operand}" == words[3] : (each.Operand as MethodReference)?.Name == words[3]);
        foreach (var place in places.ToList())
        {
            changed++;
            switch (words[2])
            {
                case "turns": place.Operand = int.Parse(words[4]); break;
                case "drops": Drop(body, place); break;
                default: SwapLastTwo(body, place); break;
            }
        }
    }
    if (changed == 0)
    {
        throw new ArgumentException($"nothing fits {string.Join(' ', words)}");
    }
}
assembly.Write(args[1]);

// The first operand stands for the result, if there is one.
static void Drop(MethodBody body, Instruction call)
{
    var callee = (MethodReference)call.Operand;
    var count = callee.Parameters.Count + (callee.HasThis ? 1 : 0) - (callee.ReturnType.MetadataType == MetadataType.Void ? 0 : 1);
    (call.OpCode, call.Operand) = (OpCodes.Nop, null);
    for (var popped = 0; popped < count; popped++)
    {
        body.GetILProcessor().InsertAfter(call, Instruction.Create(OpCodes.Pop));
    }
}

static void SwapLastTwo(MethodBody body, Instruction call)
{
    var locals = ((MethodReference)call.Operand).Parameters.TakeLast(2).Reverse().Select(each => new VariableDefinition(each.ParameterType)).ToList();
    locals.ForEach(body.Variables.Add);
    foreach (var (opcode, local) in new[] { OpCodes.Stloc, OpCodes.Ldloc }.SelectMany(opcode => locals.Select(local => (opcode, local))))
    {
        body.GetILProcessor().InsertBefore(call, Instruction.Create(opcode, local));
    }
}
