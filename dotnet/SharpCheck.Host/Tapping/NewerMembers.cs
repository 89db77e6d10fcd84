using System.Reflection;
using TorchSharp;

namespace SharpCheck.Host.Tapping;

/// <summary>
/// What TorchSharp has gained since 0.100. To name one of these would keep the method that does so from running on an
/// older version. Each is null there.
/// </summary>
internal static class NewerMembers
{
    private static readonly Func<DisposeScope?>? ScopeGetter = Getter<DisposeScope?>("get_CurrentDisposeScope");
    private static readonly Func<torch.Device>? DeviceGetter = Getter<torch.Device>("get_default_device");
    private static readonly Type? AutogradContext = typeof(torch.autograd).GetNestedType("AutogradContext");
    private static readonly Type? ComponentNameAttribute = typeof(torch).Assembly.GetType("TorchSharp.Utils.ComponentNameAttribute");

    public static DisposeScope? CurrentDisposeScope => ScopeGetter?.Invoke();

    public static torch.Device? DefaultDevice => DeviceGetter?.Invoke();

    public static bool IsAutogradContext(object? value) => AutogradContext?.IsInstanceOfType(value) == true;

    public static string? ComponentName(FieldInfo field) =>
        ComponentNameAttribute is { } type && field.GetCustomAttribute(type) is { } attribute ? (string?)type.GetProperty("Name")!.GetValue(attribute) : null;

    private static Func<T>? Getter<T>(string name) => typeof(torch).GetMethod(name, [])?.CreateDelegate<Func<T>>();
}
