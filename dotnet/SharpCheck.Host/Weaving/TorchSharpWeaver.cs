using System.IO.Hashing;
using Mono.Cecil;
using Mono.Cecil.Cil;
using Mono.Cecil.Rocks;
using SharpCheck.Host.Lifetimes;

namespace SharpCheck.Host.Weaving;

/// <summary>
/// Makes a copy of TorchSharp that tells <see cref="TensorHooks"/> of each tensor that is made, used or disposed. Most of that
/// happens inside TorchSharp, where no call of the program's shows it.
/// </summary>
internal static class TorchSharpWeaver
{
    public const string AddedField = "<life>";

    /// <summary>Raise it with any change to what is woven, since the copies are cached.</summary>
    private const int Revision = 1;

    /// <summary>Null if this build lacks a member that is needed.</summary>
    public static byte[]? Cached(string path, byte[] original, string? cache)
    {
        var file = cache is null ? null : Path.Combine(cache, $"{XxHash3.HashToUInt64(original):x16}-{Revision}");
        if (File.Exists(file) && File.ReadAllBytes(file) is { Length: > sizeof(long) } stored && stored.AsSpan().EndsWith(XxHash3.Hash(stored.AsSpan(..^sizeof(long)))))
        {
            return stored;
        }
        var woven = Weave(path, original);
        if (woven is not null && file is not null)
        {
            Store([.. woven, .. XxHash3.Hash(woven)], file);
        }
        return woven;
    }

    private static void Store(byte[] content, string file)
    {
        var draft = $"{file}.{Environment.ProcessId}";
        try
        {
            Directory.CreateDirectory(Path.GetDirectoryName(file)!);
            File.WriteAllBytes(draft, content);
            File.Move(draft, file, overwrite: true);
        }
        catch (Exception error) when (error is IOException or UnauthorizedAccessException)
        {
            // A cache that is full or read-only costs only time.
        }
    }

    private static byte[]? Weave(string path, byte[] original)
    {
        using var resolver = new Libraries(path, []);
        resolver.AddSearchDirectory(Path.GetDirectoryName(path));
        using var module = ModuleDefinition.ReadModule(new MemoryStream(original), new ReaderParameters { AssemblyResolver = resolver });
        var (tensor, scope) = (module.GetType("TorchSharp.torch/Tensor"), module.GetType("TorchSharp.DisposeScope"));
        if (Field(tensor, "handle") is not { } handle || Field(tensor, Scopes.OwnerField) is null || Field(scope, Scopes.ContentsField) is not { } contents
            || Methods(tensor, "Dispose").FirstOrDefault(each => each.HasParameters) is not { } dispose)
        {
            return null;
        }
        TapEmitter emitter = new(module);
        FieldDefinition life = new(AddedField, FieldAttributes.Private, module.TypeSystem.Object), opening = new(AddedField, FieldAttributes.Private, module.TypeSystem.Object);
        tensor.Fields.Add(life);
        scope.Fields.Add(opening);

        AtEnds(Methods(tensor, ".ctor"), () => [This(), This(), .. Read(handle), Hook(nameof(TensorHooks.Made)), Instruction.Create(OpCodes.Stfld, life)]);
        AtEnds(Methods(scope, ".ctor"), () => [This(), Hook(nameof(TensorHooks.ScopeOpened)), Instruction.Create(OpCodes.Stfld, opening)]);
        AtStart(Methods(tensor, "get_Handle"), _ => [.. Read(life), Hook(nameof(TensorHooks.Used))]);
        AtStart(Methods(tensor, "MoveHandle", "DecoupleFromNativeHandle"), _ => [.. Read(life), Hook(nameof(TensorHooks.Emptied))]);
        AtStart([dispose], rest =>
        [
            This(), .. Read(life), Instruction.Create(OpCodes.Ldarg_1), Hook(nameof(TensorHooks.MayDispose)),
            Instruction.Create(OpCodes.Brtrue, rest), Instruction.Create(OpCodes.Ret),
        ]);
        // See Reachability.
        AtStart(Methods(scope, "get_Disposables"), _ =>
        {
            Instruction again = This(), done = Instruction.Create(OpCodes.Ret);
            return
            [
                again, Instruction.Create(OpCodes.Ldfld, contents), Instruction.Create(OpCodes.Dup), Instruction.Create(OpCodes.Brtrue, done),
                Instruction.Create(OpCodes.Pop), Hook(nameof(TensorHooks.AwaitContents)), Instruction.Create(OpCodes.Br, again), done,
            ];
        });
        // Where an allocation fails, TorchSharp collects and tries again.
        foreach (var method in module.GetType("TorchSharp.torch").NestedTypes.Append(module.GetType("TorchSharp.torch")).SelectMany(type => type.Methods).Where(each => each.HasBody))
        {
            foreach (var call in method.Body.Instructions.Where(LifetimeWeaver.Collects).ToList())
            {
                method.Body.SimplifyMacros();
                Edits.InsertAfter(method, call, [Hook(nameof(TensorHooks.Collected))]);
            }
        }

        using var image = new MemoryStream();
        module.Write(image);
        return image.ToArray();

        Instruction Hook(string name) => Instruction.Create(OpCodes.Call, emitter.Method(typeof(TensorHooks), name));
    }

    private static FieldDefinition? Field(TypeDefinition? type, string name) => type?.Fields.FirstOrDefault(each => each.Name == name);

    private static IEnumerable<MethodDefinition> Methods(TypeDefinition type, params string[] names) => type.Methods.Where(each => names.Contains(each.Name));

    private static Instruction This() => Instruction.Create(OpCodes.Ldarg_0);

    private static Instruction[] Read(FieldDefinition field) => [This(), Instruction.Create(OpCodes.Ldfld, field)];

    private static void AtStart(IEnumerable<MethodDefinition> methods, Func<Instruction, Instruction[]> before)
    {
        foreach (var instructions in methods.Select(method => method.Body.Instructions))
        {
            foreach (var (index, instruction) in before(instructions[0]).Index())
            {
                instructions.Insert(index, instruction);
            }
        }
    }

    private static void AtEnds(IEnumerable<MethodDefinition> methods, Func<Instruction[]> added)
    {
        foreach (var method in methods)
        {
            method.Body.SimplifyMacros();
            method.Body.Instructions.Where(each => each.OpCode == OpCodes.Ret).ToList().ForEach(exit => Edits.InsertBefore(method, exit, added()));
        }
    }
}
