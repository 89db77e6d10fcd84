using System.Reflection;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;

namespace SharpCheck.Carrying;

/// <summary>
/// The fields that the user's code may touch, from some methods on. All lambdas of a scope share one closure, and
/// <c>this</c> brings the whole test class, so what a body holds is more than what it uses.
/// </summary>
internal sealed class ReachedCode(Assembly home)
{
    private const BindingFlags Own = BindingFlags.Instance | BindingFlags.Public | BindingFlags.NonPublic | BindingFlags.DeclaredOnly;

    private static readonly Dictionary<short, OpCode> Codes =
        typeof(OpCodes).GetFields().Select(field => (OpCode)field.GetValue(null)!).ToDictionary(code => code.Value);

    private readonly Dictionary<Assembly, bool> isUsers = new() { [home] = true };
    private readonly HashSet<(Module, int)> visited = [], called = [], read = [], written = [];
    private readonly HashSet<Type> receivers = [];
    private readonly Queue<MethodBase> pending = new();

    /// <summary>The static fields that it reads, and that can have changed since their class was initialized.</summary>
    public List<FieldInfo> Statics { get; } = [];

    /// <summary>Whether it uses a part of TorchSharp that loads the native library.</summary>
    public bool NeedsLibtorch { get; private set; }

    public static ReachedCode OfInitializer(Type type)
    {
        var code = new ReachedCode(type.Assembly);
        if (type.TypeInitializer is { } initializer)
        {
            code.Add(initializer);
            code.Follow();
        }
        return code;
    }

    public bool IsUsers(Assembly assembly)
    {
        if (!isUsers.TryGetValue(assembly, out var answer))
        {
            isUsers[assembly] = answer = !assembly.IsDynamic
                && assembly.GetName().Name is not ("SharpCheck" or "SharpCheck.Host" or "TorchVision" or "TorchAudio")
                && assembly.GetReferencedAssemblies().Any(name => name.Name is "TorchSharp" or "SharpCheck");
        }
        return answer;
    }

    public bool Reads(FieldInfo field) => read.Contains(Key(field));

    public bool Writes(FieldInfo field) => written.Contains(Key(field));

    /// <summary>Virtual calls may land in this type.</summary>
    public void AddReceiver(Type type)
    {
        if (IsUsers(type.Assembly))
        {
            receivers.Add(type);
        }
    }

    public void Add(MethodBase method)
    {
        called.Add(Key(method is MethodInfo plain ? plain.GetBaseDefinition() : method));
        if (IsUsers(method.Module.Assembly) && visited.Add(Key(method)))
        {
            pending.Enqueue(method);
        }
    }

    /// <summary>Reads all that has been added, and whatever that calls.</summary>
    public void Follow()
    {
        do
        {
            while (pending.TryDequeue(out var method))
            {
                Read(method);
            }
            receivers.SelectMany(Overrides).ToList().ForEach(Add);
        }
        while (pending.Count > 0);
    }

    private static (Module, int) Key(MemberInfo member) => (member.Module, member.MetadataToken);

    private IEnumerable<MethodInfo> Overrides(Type type)
    {
        // The Dispose of a test class is not what a `using` in the body calls.
        var implemented = type.GetInterfaces().Where(each => each != typeof(IDisposable)).Select(type.GetInterfaceMap)
            .SelectMany(map => map.TargetMethods.Where((_, at) => called.Contains(Key(map.InterfaceMethods[at]))));
        return PlainTypes.Lineage(type).SelectMany(each => each.GetMethods(Own))
            .Where(method => method.IsVirtual && called.Contains(Key(method.GetBaseDefinition())))
            .Concat(implemented.Where(method => method is not null));
    }

    private void Read(MethodBase method)
    {
        if (method.GetCustomAttribute<StateMachineAttribute>() is { } machine)
        {
            Array.ForEach(machine.StateMachineType.GetMethods(Own), Add);
        }
        foreach (var (code, member) in MembersIn(method))
        {
            NeedsLibtorch |= member?.DeclaringType is { } owner && PlainTypes.IsTorchSharps(owner) && !PlainTypes.IsItsFields(owner);
            if (member is MethodBase target)
            {
                Add(target);
                if (code == OpCodes.Newobj && IsUsers(target.Module.Assembly))
                {
                    // TorchSharp calls `forward`, and no call in the user's code shows it.
                    PlainTypes.Lineage(target.DeclaringType).SelectMany(each => each.GetMethods(Own))
                        .Where(each => each.IsVirtual && IsUsers(each.Module.Assembly)).ToList().ForEach(Add);
                }
            }
            else if (member is FieldInfo field)
            {
                if (field.IsStatic && field.DeclaringType?.TypeInitializer is { } initializer)
                {
                    Add(initializer);
                }
                var isStore = code == OpCodes.Stfld || code == OpCodes.Stsfld;
                if ((isStore ? written : read).Add(Key(field)) && !isStore && IsChangeableStatic(field))
                {
                    Statics.Add(field);
                }
            }
        }
    }

    private bool IsChangeableStatic(FieldInfo field) =>
        field is { IsStatic: true, IsInitOnly: false, DeclaringType: { ContainsGenericParameters: false, Name: not ['<', '>', ..] } }
        && IsUsers(field.Module.Assembly);

    private static IEnumerable<(OpCode, MemberInfo?)> MembersIn(MethodBase method)
    {
        var il = method.GetMethodBody()?.GetILAsByteArray() ?? [];
        for (var at = 0; at < il.Length;)
        {
            var code = Codes[il[at] == 0xFE ? (short)(0xFE00 | il[at + 1]) : il[at]];
            at += code.Size;
            if (code.OperandType is OperandType.InlineField or OperandType.InlineMethod)
            {
                yield return (code, Resolve(method, BitConverter.ToInt32(il, at)));
            }
            at += code.OperandType switch
            {
                OperandType.InlineNone => 0,
                OperandType.ShortInlineBrTarget or OperandType.ShortInlineI or OperandType.ShortInlineVar => 1,
                OperandType.InlineVar => 2,
                OperandType.InlineI8 or OperandType.InlineR => 8,
                OperandType.InlineSwitch => 4 + (4 * BitConverter.ToInt32(il, at)),
                _ => 4,
            };
        }
    }

    private static MemberInfo? Resolve(MethodBase method, int token)
    {
        try
        {
            return method.Module.ResolveMember(token, method.DeclaringType?.GetGenericArguments(), method.IsGenericMethod ? method.GetGenericArguments() : null);
        }
        catch (Exception error) when (error is IOException or TypeLoadException or MissingMemberException or ArgumentException)
        {
            // Code that names something missing cannot run, here or in the worker.
            return null;
        }
    }
}
