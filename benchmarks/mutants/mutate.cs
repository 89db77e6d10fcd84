// Writes a TorchSharp.dll that holds every mutant, each behind a switch, and lists them in mutants.json.
// Arguments: the original, the probe's assembly, and the folder to fill.
using System.Text.Json;
using Mono.Cecil;
using Mono.Cecil.Cil;
using Mono.Cecil.Rocks;

var resolver = new DefaultAssemblyResolver();
resolver.AddSearchDirectory(Path.GetDirectoryName(args[0]));
using var torchSharp = ModuleDefinition.ReadModule(args[0], new ReaderParameters { AssemblyResolver = resolver });
using var probe = ModuleDefinition.ReadModule(args[1], new ReaderParameters { AssemblyResolver = resolver });
probe.Assembly.Name.Name = "Probe";
probe.Write(Path.Combine(args[2], "Probe.dll"));
var isActive = torchSharp.ImportReference(probe.GetType("Probe").Methods.Single(method => method.Name == "IsActive"));

List<object> mutants = [];
foreach (var method in torchSharp.GetTypes().SelectMany(type => type.Methods).Where(method => method.HasBody))
{
    var body = method.Body;
    body.SimplifyMacros();
    foreach (var instruction in body.Instructions.ToList())
    {
        // Nothing may come between a prefix and its instruction.
        if (instruction.Previous?.OpCode.OpCodeType == OpCodeType.Prefix)
        {
            continue;
        }
        var changes = ChangedConstant(instruction).Concat(SwappedArguments(instruction, body)).Concat(DroppedCall(instruction)).ToList();
        if (changes.Count == 0)
        {
            continue;
        }
        var (original, end) = (Copy(instruction), Instruction.Create(OpCodes.Nop));
        List<Instruction> code = [];
        foreach (var change in changes)
        {
            var next = Instruction.Create(OpCodes.Nop);
            code.AddRange([Instruction.Create(OpCodes.Ldc_I4, mutants.Count), Instruction.Create(OpCodes.Call, isActive), Instruction.Create(OpCodes.Brfalse, next)]);
            code.AddRange([.. change.Code, Instruction.Create(OpCodes.Br, end), next]);
            mutants.Add(new { method = $"{method.DeclaringType.FullName}.{method.Name}", offset = instruction.Offset, kind = change.Kind, change = change.Text });
        }
        // It stays, as the target of whatever jumps to it.
        (instruction.OpCode, instruction.Operand) = (OpCodes.Nop, null);
        var at = body.Instructions.IndexOf(instruction);
        foreach (var added in code.Append(original).Append(end))
        {
            body.Instructions.Insert(++at, added);
        }
    }
}
torchSharp.Write(Path.Combine(args[2], "TorchSharp.dll"));
File.WriteAllText(Path.Combine(args[2], "mutants.json"), JsonSerializer.Serialize(mutants));

static IEnumerable<Change> ChangedConstant(Instruction instruction)
{
    object? changed = (instruction.OpCode.Code, instruction.Operand) switch
    {
        (Code.Ldc_I4, int number) => (object)(number == 1 ? 0 : number + 1),
        (Code.Ldc_I8, long number) => number + 1,
        (Code.Ldc_R4, float number) => number == 0 ? 0.01f : number * 1.01f,
        (Code.Ldc_R8, double number) => number == 0 ? 0.01 : number * 1.01,
        _ => null,
    };
    if (changed is not null)
    {
        var load = Copy(instruction);
        load.Operand = changed;
        yield return new("constant", $"{instruction.Operand} becomes {changed}", [load]);
    }
}

// Each operand with the next one of its type. The receiver is an operand.
static IEnumerable<Change> SwappedArguments(Instruction instruction, MethodBody body)
{
    if (Callee(instruction) is not { } callee)
    {
        yield break;
    }
    var types = OperandTypes(instruction, callee);
    for (var first = 0; first < types.Count; first++)
    {
        var second = types.FindIndex(first + 1, type => type.FullName == types[first].FullName);
        if (second < 0 || types.Skip(first).Any(type => type.ContainsGenericParameter))
        {
            continue;
        }
        var locals = types.Skip(first).Select(type => new VariableDefinition(type)).ToList();
        locals.ForEach(body.Variables.Add);
        var stores = Enumerable.Reverse(locals).Select(local => Instruction.Create(OpCodes.Stloc, local)).ToList();
        (locals[0], locals[second - first]) = (locals[second - first], locals[0]);
        var loads = locals.Select(local => Instruction.Create(OpCodes.Ldloc, local));
        yield return new("swap", $"operands {first} and {second} of {callee.Name} change places", [.. stores, .. loads, Copy(instruction)]);
    }
}

// A call that returns nothing, or one whose first operand can stand for its result.
static IEnumerable<Change> DroppedCall(Instruction instruction)
{
    if (Callee(instruction) is not { Name: not ".ctor" } callee)
    {
        yield break;
    }
    var types = OperandTypes(instruction, callee);
    var passesOn = types.Count > 0 && types[0].FullName == callee.ReturnType.FullName;
    if (passesOn || callee.ReturnType.MetadataType == MetadataType.Void)
    {
        yield return new("drop", $"{callee.Name} is not called", [.. types.Skip(passesOn ? 1 : 0).Select(_ => Instruction.Create(OpCodes.Pop))]);
    }
}

static MethodReference? Callee(Instruction instruction) =>
    instruction.OpCode.Code is Code.Call or Code.Callvirt or Code.Newobj ? (MethodReference)instruction.Operand : null;

static List<TypeReference> OperandTypes(Instruction instruction, MethodReference callee)
{
    var types = callee.Parameters.Select(parameter => parameter.ParameterType).ToList();
    if (callee.HasThis && instruction.OpCode.Code != Code.Newobj)
    {
        types.Insert(0, callee.DeclaringType.IsValueType ? callee.DeclaringType.MakeByReferenceType() : callee.DeclaringType);
    }
    return types;
}

static Instruction Copy(Instruction instruction)
{
    var copy = Instruction.Create(OpCodes.Nop);
    (copy.OpCode, copy.Operand) = (instruction.OpCode, instruction.Operand);
    return copy;
}

record Change(string Kind, string Text, Instruction[] Code);
