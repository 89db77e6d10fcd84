using System.Collections;
using System.Reflection;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using TorchSharp.Modules;
using static TorchSharp.torch;
using Module = TorchSharp.torch.nn.Module;

namespace SharpCheck.Host.Tapping;

/// <summary>Writes a module's state: what it has registered, and what its fields hold.</summary>
internal static class ModuleWriter
{
    private static readonly ConditionalWeakTable<object, object?> Constructed = [];

    public static void MarkConstructed(object module) => Constructed.AddOrUpdate(module, null);

    public static void Write(ValueWriter values, Module module)
    {
        var type = module.GetType();
        var buffers = Registry<(Tensor Tensor, bool Persistent)>(module, "_internal_buffers").ToList();
        var isDisposed = ((SafeHandle)Fields.Read(module, "handle")!).IsInvalid;
        var items = Items(module);
        // These two list their contents, and never read their registry.
        var parameters = module is ParameterList or ParameterDict
            ? items!.Select(item => (item.Name, (Parameter)item.Value))
            : Registry<Parameter>(module, "_internal_params");
        values.Tagged(
            "module",
            ("id", ObjectIds.Of(module)),
            ("type", type.Name.Split('`')[0]),
            ("own", type.Assembly != typeof(Module).Assembly || items is not null),
            ("complete", items is null ? Constructed.TryGetValue(module, out _) : Fields.Read(module, "_registered")),
            ("overrides", Callbacks.Overrides(type).Select(method => method.Name).ToList()),
            ("training", isDisposed ? null : module.training),
            ("parameters", Named(parameters)),
            ("buffers", Named(buffers.Select(entry => (entry.Name, entry.Value.Tensor)))),
            ("transient", buffers.Where(entry => !entry.Value.Persistent).Select(entry => entry.Name).ToList()),
            ("children", Named(Children(module).Where(child => !values.IsOpen(child.Value)))),
            ("fields", Named(Unregistered(module, items ?? OwnFields(module)).Where(field => !values.IsOpen(field.Value)))));
    }

    private static Dictionary<string, object?> Named<T>(IEnumerable<(string Name, T Value)> entries) =>
        entries.DistinctBy(entry => entry.Name).ToDictionary(entry => entry.Name, entry => (object?)entry.Value);

    private static IEnumerable<(string Name, T Value)> Registry<T>(Module module, string field) =>
        (IEnumerable<(string, T)>)Fields.Read(module, field)!;

    private static IEnumerable<(string Name, Module Value)> Children(Module module) =>
        IsSequential(module.GetType())
            ? ((List<string>)Fields.Read(module, "_names")!).Zip(((IList)Fields.Read(module, "_modules")!).Cast<Module>())
            : Registry<Module>(module, "_internal_submodules");

    private static bool IsSequential(Type? type) =>
        type is not null && (type.FullName?.StartsWith("TorchSharp.Modules.Sequential", StringComparison.Ordinal) == true || IsSequential(type.BaseType));

    /// <summary>The contents of a list or dictionary container, which TorchSharp registers only once.</summary>
    private static IEnumerable<(string Name, object Value)>? Items(Module module)
    {
        if (module.GetType().Name is not ("ModuleList`1" or "ModuleDict`1" or nameof(ParameterList) or nameof(ParameterDict)))
        {
            return null;
        }
        return ((IList)Fields.Read(module, "_list")!).Cast<object>().Select(
            (item, index) => item is ITuple pair ? ((string)pair[0]!, pair[1]!) : (index.ToString(), item));
    }

    private static IEnumerable<(string Name, object Value)> OwnFields(Module module) =>
        from field in Fields.Of(module.GetType())
        where field.DeclaringType!.Assembly != typeof(Module).Assembly
        select (field.GetCustomAttribute<TorchSharp.Utils.ComponentNameAttribute>()?.Name ?? field.Name, field.GetValue(module));

    /// <summary>Keeps modules and live tensors, and leaves out the children, so that each subtree is written once.</summary>
    private static IEnumerable<(string Name, object Value)> Unregistered(Module module, IEnumerable<(string Name, object Value)> fields)
    {
        var children = Children(module).Select(child => child.Value).ToHashSet<object>(ReferenceEqualityComparer.Instance);
        return fields.Where(field => field.Value is Module or Tensor { IsInvalid: false } && !children.Contains(field.Value));
    }
}
