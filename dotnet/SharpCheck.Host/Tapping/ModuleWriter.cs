using System.Collections;
using System.Collections.Concurrent;
using System.Reflection;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using SharpCheck.Host.Weaving;
using TorchSharp.Modules;
using static TorchSharp.torch;
using Module = TorchSharp.torch.nn.Module;

namespace SharpCheck.Host.Tapping;

/// <summary>Writes a module's state: what it has registered, and what its fields hold.</summary>
internal static class ModuleWriter
{
    private static readonly ConditionalWeakTable<object, object?> Constructed = [];
    private static readonly ConcurrentDictionary<Type, ModuleClass> Classes = new();

    public static void MarkConstructed(object module) => Constructed.AddOrUpdate(module, null);

    /// <summary>In the order of <c>events.ModuleView</c>.</summary>
    public static void WriteFields(ValueWriter values, Module module)
    {
        var (kind, words) = (Classes.GetOrAdd(module.GetType(), static type => new(type)), values.Words);
        var items = kind.IsContainer ? Items(module) : null;
        words.Integer(ObjectIds.Of(module));
        words.Text(kind.Name);
        words.Flag(kind.IsProgramsOwn || kind.IsContainer);
        words.Flag(kind.IsContainer ? Fields.Read(module, "_registered") is not false : Constructed.TryGetValue(module, out _));
        values.WriteList(kind.Overrides);
        values.Write(kind.Handle?.GetValue(module) is SafeHandle { IsInvalid: false } ? module.training : null);
        // These two list their contents, and never read their registry.
        WriteNamed(values, module is ParameterList or ParameterDict && items is not null
            ? items.Select(item => (item.Name, (Parameter)item.Value!))
            : Registry<Parameter>(module, kind.Parameters) ?? module.named_parameters(recurse: false));
        WriteBuffers(values, Buffers(module, kind.Buffers));
        var children = kind.IsSequential && Fields.Read(module, "_names") is List<string> names && Fields.Read(module, "_modules") is IList layers
            ? names.Zip(layers.Cast<Module>())
            : Registry<Module>(module, kind.Children) ?? module.named_children();
        WriteNamed(values, children);
        WriteNamed(values, items is null && kind.OwnFields.Length == 0 ? [] : Unregistered(children, items ?? kind.ValuesIn(module)));
    }

    private static void WriteNamed<T>(ValueWriter values, IEnumerable<(string Name, T Value)> entries)
    {
        values.Words.Put(Word.Names);
        foreach (var (name, value) in entries)
        {
            if (value is not Module inner || !values.IsOpen(inner))
            {
                values.WriteEntry(name, value);
            }
        }
        values.Words.End();
    }

    private static void WriteBuffers(ValueWriter values, IEnumerable<(string Name, (Tensor Tensor, bool Persistent) Value)> buffers)
    {
        object?[] transient = [];
        values.Words.Put(Word.Names);
        foreach (var (name, (tensor, isPersistent)) in buffers)
        {
            values.WriteEntry(name, tensor);
            if (!isPersistent)
            {
                transient = [.. transient, name];
            }
        }
        values.Words.End();
        values.WriteList(transient);
    }

    private static IEnumerable<(string Name, T Value)>? Registry<T>(Module module, FieldInfo? field) => field?.GetValue(module) as IEnumerable<(string, T)>;

    /// <summary>Before 0.101.2 every buffer is persistent, and <c>named_buffers</c> has one parameter.</summary>
    private static IEnumerable<(string, (Tensor, bool))> Buffers(Module module, FieldInfo? field) =>
        Registry<(Tensor, bool)>(module, field) ?? Registry<Tensor>(module, field)?.Select(each => (each.Name, (each.Value, true))) ?? ListedBuffers(module);

    private static IEnumerable<(string, (Tensor, bool))> ListedBuffers(Module module)
    {
        var (list, saved) = (typeof(Module).GetMethod("named_buffers")!, module.state_dict());
        var buffers = (IEnumerable<(string Name, Tensor Value)>)list.Invoke(module, [false, .. list.GetParameters().Skip(1).Select(each => each.DefaultValue)])!;
        return buffers.Select(each => (each.Name, (each.Value, saved.ContainsKey(each.Name))));
    }

    /// <summary>The contents of a list or dictionary container, which TorchSharp registers only once.</summary>
    private static IEnumerable<(string Name, object? Value)>? Items(Module module) =>
        (Fields.Read(module, "_list") as IList)?.Cast<object?>().Select(
            (item, index) => item is ITuple pair ? ((string)pair[0]!, pair[1]) : (index.ToString(), item));

    /// <summary>Keeps modules and live tensors, and leaves out the children, so that each subtree is written once.</summary>
    private static IEnumerable<(string Name, object? Value)> Unregistered(
        IEnumerable<(string Name, Module Value)> children, IEnumerable<(string Name, object? Value)> fields)
    {
        var registered = children.Select(child => child.Value).ToHashSet<object>(ReferenceEqualityComparer.Instance);
        return fields.Where(field => field.Value is Module or Tensor { IsInvalid: false } && !registered.Contains(field.Value));
    }

    /// <summary>What is the same for every module of a class.</summary>
    private sealed class ModuleClass(Type type)
    {
        public string Name { get; } = type.Name.Split('`')[0];

        public bool IsProgramsOwn { get; } = type.Assembly != typeof(Module).Assembly && !VisionRules.IsLayer(type.FullName);

        public bool IsContainer { get; } = type.Name is "ModuleList`1" or "ModuleDict`1" or nameof(ParameterList) or nameof(ParameterDict);

        public bool IsSequential { get; } = DerivesFromSequential(type);

        public FieldInfo? Handle { get; } = Fields.Find(type, "handle");

        public FieldInfo? Parameters { get; } = Fields.Find(type, "_internal_params");

        public FieldInfo? Buffers { get; } = Fields.Find(type, "_internal_buffers");

        public FieldInfo? Children { get; } = Fields.Find(type, "_internal_submodules");

        public object?[] Overrides { get; } = [.. Callbacks.Overrides(type).Select(method => method.Name)];

        public (string Name, FieldInfo Field)[] OwnFields { get; } =
        [
            .. from each in Fields.Of(type)
               where each.DeclaringType!.Assembly != typeof(Module).Assembly && !each.FieldType.IsValueType
               select (NewerMembers.ComponentName(each) ?? each.Name, each),
        ];

        public IEnumerable<(string Name, object? Value)> ValuesIn(Module module) => OwnFields.Select(each => (each.Name, each.Field.GetValue(module)));

        private static bool DerivesFromSequential(Type? type) =>
            type is not null && (type.FullName?.StartsWith("TorchSharp.Modules.Sequential", StringComparison.Ordinal) == true || DerivesFromSequential(type.BaseType));
    }
}
