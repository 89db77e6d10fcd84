// Writes a changed copy of TorchSharp.dll. Arguments: the original, the copy, and the change.
using Mono.Cecil;
using Mono.Cecil.Cil;

var resolver = new DefaultAssemblyResolver();
resolver.AddSearchDirectory(Path.GetDirectoryName(args[0]));
using var assembly = AssemblyDefinition.ReadAssembly(args[0], new ReaderParameters { AssemblyResolver = resolver });
var torch = assembly.MainModule.GetType("TorchSharp.torch");
var module = assembly.MainModule.GetType("TorchSharp.torch/nn/Module");

if (args[2] == "other-libtorch")
{
    torch.Fields.Single(field => field.Name == "libtorchPackageVersion").Constant = "2.7.1.0";
}
else if (args[2] == "grad-method")
{
    var tensor = assembly.MainModule.GetType("TorchSharp.torch/Tensor");
    var grad = tensor.Properties.Single(property => property.Name == "grad");
    (grad.GetMethod.Name, grad.GetMethod.IsSpecialName) = ("grad", false);
    tensor.Properties.Remove(grad);
}
else if (args[2] == "renamed-fields")
{
    string[] names = ["_internal_params", "_internal_buffers", "_internal_submodules", "_names", "_state", "_last_lrs", "<sampler>k__BackingField", "stopIndex"];
    var types = assembly.MainModule.GetTypes().ToList();
    // The fields of a generic class are reached through references that have names of their own.
    var used = types.SelectMany(type => type.Methods).Where(method => method.HasBody).SelectMany(method => method.Body.Instructions).Select(each => each.Operand).OfType<FieldReference>().ToList();
    foreach (var field in used.Where(field => names.Contains(field.Name)))
    {
        field.Name += "Renamed";
    }
    foreach (var field in types.SelectMany(type => type.Fields).Where(field => names.Contains(field.Name)))
    {
        field.Name += "Renamed";
    }
}
else if (args[2] == "hidden-faults")
{
    var constructor = assembly.MainModule.GetType("TorchSharp.Modules.LeakyReLU").Methods.Single(method => method.IsConstructor).Body;
    var store = constructor.Instructions.Single(instruction => instruction.Operand is MethodReference { Name: "set_negative_slope" });
    constructor.GetILProcessor().InsertBefore(store, Instruction.Create(OpCodes.Neg));

    DropCalls("TorchSharp.Modules.SGD", "add_param_group");
    DropCalls("TorchSharp.TensorExtensionMethods", "WriteBytesToStream");
    // A loader that does not shuffle begins at sample 1.
    var range = assembly.MainModule.GetType("TorchSharp.Modules.DataLoader`2").NestedTypes.Single(type => type.Name.StartsWith("<LongRange>"));
    range.Methods.Single(method => method.Name == "MoveNext").Body.Instructions
        .First(instruction => instruction.OpCode == OpCodes.Ldc_I4_0 && instruction.Next.OpCode == OpCodes.Conv_I8).OpCode = OpCodes.Ldc_I4_1;
}
else
{
    // A contributor's build need not have the released version number.
    assembly.Name.Version = new Version(0, 101, 4, 0);

    // ReplaceParameter calls Tensor.to twice: for the parameter, then for its grad. The second becomes alias().
    var replace = module.Methods.Single(method => method.Name == "ReplaceParameter").Body;
    Mono.Cecil.Rocks.MethodBodyRocks.SimplifyMacros(replace);
    var move = replace.Instructions.Last(instruction => instruction.Operand is MethodReference { Name: "to" });
    var to = (MethodReference)move.Operand;
    foreach (var _ in to.Parameters)
    {
        replace.GetILProcessor().InsertBefore(move, Instruction.Create(OpCodes.Pop));
    }
    move.Operand = to.DeclaringType.Resolve().Methods.Single(method => method.Name == "alias");

    var zeroGrad = module.Methods.Single(method => method.Name == "zero_grad");
    zeroGrad.Body = new MethodBody(zeroGrad);
    zeroGrad.Body.GetILProcessor().Emit(OpCodes.Ret);
}
assembly.Write(args[1]);

void DropCalls(string type, string callee)
{
    foreach (var body in assembly.MainModule.GetType(type).Methods.Where(method => method.HasBody).Select(method => method.Body))
    {
        Mono.Cecil.Rocks.MethodBodyRocks.SimplifyMacros(body);
        foreach (var call in body.Instructions.Where(each => (each.Operand as MethodReference)?.Name == callee).ToList())
        {
            foreach (var _ in ((MethodReference)call.Operand).Parameters)
            {
                body.GetILProcessor().InsertBefore(call, Instruction.Create(OpCodes.Pop));
            }
            (call.OpCode, call.Operand) = (OpCodes.Pop, null);
        }
    }
}
