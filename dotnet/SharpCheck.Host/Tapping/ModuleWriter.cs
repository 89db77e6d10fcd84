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

    /// <summary>A container's items, or the names of a Sequential's layers.</summary>
    public static IList? ListOf(Module module) => ClassOf(module) switch
    {
        { IsContainer: true } => Fields.Read(module, "_list") as IList,
        { IsSequential: true } => Fields.Read(module, "_names") as IList,
        _ => null,
    };

    /// <summary>In the order of <c>events.ModuleView</c>.</summary>
    /// <param name="path">To the one part that matters, if the others do not. See <see cref="Excerpts"/>.</param>
    public static void WriteFields(ValueWriter values, Module module, string? path)
    {
        var (kind, words) = (ClassOf(module), values.Words);
        words.Integer(ObjectIds.Of(module));
        words.Text(kind.Name);
        words.Flag(kind.IsProgramsOwn || kind.IsContainer);
        words.Flag(kind.IsContainer ? Fields.Read(module, "_registered") is not false : Constructed.TryGetValue(module, out _));
        values.WriteList(kind.Overrides);
        values.Write(kind.Handle?.GetValue(module) is SafeHandle { IsInvalid: false } ? module.training : null);
        var parts = (path is null || !kind.IsAssembled ? null : PartsOn(module, kind, path)) ?? AllParts(module, kind);
        WriteNamed(values, parts.Parameters, null);
        WriteBuffers(values, parts.Buffers);
        WriteNamed(values, parts.Children, parts.PathInside);
        WriteNamed(values, parts.Fields, parts.PathInside);
        values.Write(parts.Only);
    }

    private static ModuleClass ClassOf(Module module) => Classes.GetOrAdd(module.GetType(), static type => new(type));

    private static Parts AllParts(Module module, ModuleClass kind)
    {
        var list = ListOf(module);
        if (kind.IsAssembled)
        {
            Excerpts.NoteWhole(module, list, RegisteredCount(module, kind));
        }
        var items = kind.IsContainer && list is not null ? Enumerable.Range(0, list.Count).Select(at => (Name: Excerpts.NameAt(list, at), Value: ItemAt(list, at))) : null;
        // These two list their contents, and never read their registry.
        var parameters = module is ParameterList or ParameterDict && items is not null
            ? items.Select(item => (item.Name, (Parameter)item.Value!))
            : Registry<Parameter>(module, kind.Parameters) ?? module.named_parameters(recurse: false);
        var children = kind.IsSequential && list is List<string> names && Fields.Read(module, "_modules") is IList layers
            ? names.Zip(layers.Cast<Module>())
            : Registry<Module>(module, kind.Children) ?? module.named_children();
        return new(parameters, Buffers(module, kind.Buffers), children, items is null && kind.OwnFields.Length == 0 ? [] : Unregistered(children, items ?? kind.ValuesIn(module)));
    }

    /// <summary>Null if only the whole module can tell what the checker needs.</summary>
    private static Parts? PartsOn(Module module, ModuleClass kind, string path)
    {
        if (kind.Parameters?.GetValue(module) is not IDictionary<string, Parameter> parameters || kind.Children?.GetValue(module) is not IDictionary<string, Module> children
            || kind.Buffers?.GetValue(module) is not IDictionary<string, (Tensor, bool)> buffers)
        {
            return null;
        }
        var list = ListOf(module);
        var isPath = path.Contains('.') && !(parameters.ContainsKey(path) || buffers.ContainsKey(path));
        var (name, inside) = isPath && path.Split('.', 2) is [var head, var rest] ? (head, rest) : (path, null);
        var (parameter, child) = (parameters.TryGetValue(name, out var one) ? one : null, children.TryGetValue(name, out var other) ? other : null);
        var hasBuffer = buffers.TryGetValue(name, out var buffer);
        if (!Excerpts.AreOthersKnown(module, list, RegisteredCount(module, kind), name, hasBuffer || parameter is not null || child is not null)
            || (isPath && list is not null && Excerpts.PlaceOf(module, list, path) is not null))
        {
            return null;
        }
        var place = list is null ? null : Excerpts.PlaceOf(module, list, name);
        var held = kind.IsContainer ? (place is null ? null : ItemAt(list!, place.Value)) : kind.ValuesIn(module).FirstOrDefault(each => each.Name == name).Value;
        parameter = module is ParameterList or ParameterDict ? (Parameter?)held : parameter;
        child = kind.IsSequential ? (place is null ? null : (Module?)(Fields.Read(module, "_modules") as IList)?[place.Value]) : child;
        var isRegistered = held is not (Module or Tensor) || ReferenceEquals(held, child) || ReferenceEquals(held, parameter) || ReferenceEquals(held, buffer.Item1);
        // It may be registered under another name.
        if (!isRegistered && !(kind.IsContainer && children.Count == 0))
        {
            return null;
        }
        (string, Module)[] shownChild = child is null ? [] : [(name, child)];
        return new(parameter is null ? [] : [(name, parameter)], hasBuffer ? [(name, buffer)] : [], shownChild, Unregistered(shownChild, [(name, held)]), name, inside);
    }

    private static int RegisteredCount(Module module, ModuleClass kind) =>
        ((kind.Parameters?.GetValue(module) as IDictionary<string, Parameter>)?.Count ?? 0) + ((kind.Children?.GetValue(module) as IDictionary<string, Module>)?.Count ?? 0)
        + ((kind.Buffers?.GetValue(module) as IDictionary<string, (Tensor, bool)>)?.Count ?? 0);

    private static void WriteNamed<T>(ValueWriter values, IEnumerable<(string Name, T Value)> entries, string? pathInside)
    {
        values.Words.Put(Word.Names);
        foreach (var (name, value) in entries)
        {
            if (value is not Module inner || !values.IsOpen(inner))
            {
                values.WriteEntry(name, pathInside is not null && value is Module ? new Excerpt(value, pathInside) : value);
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

    /// <summary>Of a list or dictionary container, which TorchSharp registers only once.</summary>
    private static object? ItemAt(IList list, int index) => list[index] is ITuple pair ? pair[1] : list[index];

    /// <summary>Keeps modules and live tensors, and leaves out the children, so that each subtree is written once.</summary>
    private static IEnumerable<(string Name, object? Value)> Unregistered(
        IEnumerable<(string Name, Module Value)> children, IEnumerable<(string Name, object? Value)> fields)
    {
        var registered = children.Select(child => child.Value).ToHashSet<object>(ReferenceEqualityComparer.Instance);
        return fields.Where(field => field.Value is Module or Tensor { IsInvalid: false } && !registered.Contains(field.Value));
    }

    private readonly record struct Parts(
        IEnumerable<(string, Parameter)> Parameters,
        IEnumerable<(string, (Tensor, bool))> Buffers,
        IEnumerable<(string, Module)> Children,
        IEnumerable<(string, object?)> Fields,
        string? Only = null,
        string? PathInside = null);

    /// <summary>What is the same for every module of a class.</summary>
    private sealed class ModuleClass(Type type)
    {
        public string Name { get; } = type.Name.Split('`')[0];

        public bool IsProgramsOwn { get; } = type.Assembly != typeof(Module).Assembly && !VisionRules.IsLayer(type.FullName);

        public bool IsContainer { get; } = type.Name is "ModuleList`1" or "ModuleDict`1" or nameof(ParameterList) or nameof(ParameterDict);

        public bool IsSequential { get; } = DerivesFromSequential(type);

        /// <summary>The program decides how many parts it has.</summary>
        public bool IsAssembled => IsProgramsOwn || IsContainer || IsSequential;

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
