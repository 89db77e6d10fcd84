using System.Collections;
using System.Reflection;
using TorchSharp;
using static TorchSharp.torch;
using Module = TorchSharp.torch.nn.Module;

namespace SharpCheck.Host.Tapping;

/// <summary>
/// Writes the plain state that a call leaves where no tensor shows it, such as a new layer's stride. A field that a
/// build of TorchSharp lacks is left out.
/// </summary>
internal static class HiddenState
{
    public static void Write(ValueWriter values, CallFrame call, object? result)
    {
        var entries = SharesHandle(result, call.Arguments) ? [("handle", "its input's")]
            : NewerMembers.CurrentDisposeScope is { } scope && IsDisposed(scope) ? [("scope", "disposed")]
            : call.Site.HasReceiver() ? LeftBy(call, result)
            : MadeBy(call, result);
        if (call.Id == 1 || call.Site.Name.StartsWith("set_default_", StringComparison.Ordinal))
        {
            entries = Defaults(withConstants: call.Id == 1).Concat(entries ?? []);
        }
        if (entries is null)
        {
            values.Write(null);
            return;
        }
        values.Words.Put(Word.Names);
        foreach (var (name, value) in entries)
        {
            values.WriteEntry(name, value);
        }
        values.Words.End();
    }

    private static bool IsDisposed(DisposeScope scope) => Fields.Find(typeof(DisposeScope), "_disposeScopeManager") is { } field && field.GetValue(scope) is null;

    /// <summary>Each of the two wrappers would free it.</summary>
    private static bool SharesHandle(object? result, object?[] arguments)
    {
        foreach (var argument in result is Tensor { IsInvalid: false } ? arguments : [])
        {
            if (argument is Tensor { IsInvalid: false } given && !ReferenceEquals(given, result) && given.Handle == ((Tensor)result!).Handle)
            {
                return true;
            }
        }
        return false;
    }

    private static IEnumerable<(string, object?)>? MadeBy(CallFrame call, object? made) => made switch
    {
        Module when made.GetType().Assembly == typeof(Module).Assembly => OfLayer(made),
        _ when call.Context is { } context => OfContext(context, made),
        not (null or Tensor) when Loaders.IsWatched(made) => Loaders.SettingsOf(made),
        _ => null,
    };

    private static IEnumerable<(string, object?)>? LeftBy(CallFrame call, object? result) => call.Site.Name switch
    {
        "call" => Vision.DrawsOf(call),
        "register_forward_hook" or "register_forward_pre_hook" when result is not null => OfHook(result),
        "remove" when call.Receiver!.GetType().Name == "HookRemover" => OfHook(call.Receiver!),
        "step" when call.Receiver is optim.lr_scheduler.LRScheduler && Fields.Read(call.Receiver, "_last_lrs") is IList<double> rates => [("last_lr", rates.ToList())],
        _ => null,
    };

    private static IEnumerable<(string, object?)> OfLayer(object layer)
    {
        foreach (var field in Fields.Of(layer.GetType()).Where(field => field.DeclaringType != typeof(Module)))
        {
            // A property's field is named <stride>k__BackingField.
            var name = field.Name.TrimStart('<', '_').Split('>')[0];
            var type = Nullable.GetUnderlyingType(field.FieldType) ?? field.FieldType.GetElementType() ?? field.FieldType;
            if ((type.IsPrimitive && type != typeof(nint)) || type.IsEnum)
            {
                yield return (name, field.GetValue(layer) is Array several ? several.Cast<object>().ToList() : field.GetValue(layer));
            }
        }
    }

    private static IEnumerable<(string, object?)> OfHook(object remover)
    {
        if (Fields.Read(remover, "module") is Module module && Fields.Read(remover, "key") is string key)
        {
            var registries = Fields.Of(module.GetType()).Where(field => field.Name.EndsWith("_hooks", StringComparison.Ordinal));
            yield return ("hooked", registries.Any(field => field.GetValue(module) is IDictionary hooks && hooks.Contains(key)) ? "on" : "off");
        }
    }

    private static IEnumerable<(string, object?)> OfContext(object context, object? result)
    {
        if (result is Tensor { IsInvalid: false } output)
        {
            yield return ("edges", new EdgesOf(output));
        }
        if (Fields.Read(context, "_node") is { } node && Fields.Read(node, "_isVariableInput") is List<bool> areTensors)
        {
            yield return ("tensor_inputs", areTensors);
        }
        if (Fields.Read(context, "_savedVariables") is IList saved)
        {
            yield return ("saved", saved.Cast<object>().Count(each => Fields.Read(each, "_handle") is not (nint and 0)));
        }
    }

    private static IEnumerable<(string, object?)> Defaults(bool withConstants) =>
    [
        ("torch.default_dtype", get_default_dtype()),
        .. NewerMembers.DefaultDevice is { } device ? [("torch.default_device", device)] : Array.Empty<(string, object?)>(),
        .. from field in withConstants ? typeof(torch).GetFields(BindingFlags.Public | BindingFlags.Static) : []
           where field.FieldType == typeof(Device) || field.FieldType == typeof(ScalarType)
           select ($"torch.{field.Name}", field.GetValue(null)),
    ];
}
