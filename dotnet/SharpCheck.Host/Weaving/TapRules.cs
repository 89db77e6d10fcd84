using Mono.Cecil;

namespace SharpCheck.Host.Weaving;

/// <summary>Decides which calls are worth an event.</summary>
internal static class TapRules
{
    // These build arguments, read elements or manage memory, and have no twins.
    private static readonly HashSet<string> PlumbingTypes =
    [
        "Scalar", "ScalarExtensionMethods", "BFloat16", "Device", "TensorIndex", "Size", "TensorAccessor`1",
        "DisposeScope", "DisposeScopeManager", "ThreadDisposeScopeStatistics", "LifetimeStatistics",
    ];

    private static readonly HashSet<string> PlumbingMethods =
    [
        "NewDisposeScope", "WrappedTensorDisposeScope", "MoveToOuterDisposeScope", "MoveToOtherDisposeScope",
        "DetachFromDisposeScope", "DetatchFromDisposeScope", "get_IsInvalid", "get_TotalCount", "get_PeakCount",
        "device", "get_CUDA", "get_MPS", "InitializeDevice", "InitializeDeviceType", "TryInitializeDeviceType", "get_name", "set_name", "GetName",
        "ToString", "str", "jlstr", "npstr", "cstr", "metastr", "print", "set_printoptions",
        "get_TensorStringStyle", "set_TensorStringStyle", "get___version__",
    ];

    public static bool IsTapped(MethodReference method)
    {
        var type = method.DeclaringType;
        // `using` never names TorchSharp, and it is how no_grad ends. The receiver decides at run time.
        if (type.FullName == "System.IDisposable")
        {
            return true;
        }
        if (type.FullName is "SharpCheck.Expect")
        {
            return true;
        }
        return IsTorchSharp(type)
            && !type.IsValueType
            && !PlumbingTypes.Contains(type.Name)
            && !PlumbingMethods.Contains(method.Name)
            && !(method.Name == "Dispose" && type.Name == "Tensor")
            && method.Resolve() is { } definition && IsApi(definition);
    }

    /// <summary>Whether it is one of the calls with no twin that are still checked, once they have ended.</summary>
    public static bool IsPlumbing(MethodReference method) => IsTorchSharp(method.DeclaringType) && (method.DeclaringType.Name, method.Name) switch
    {
        ("Scalar" or "ScalarExtensionMethods", "op_Implicit" or "ToScalar") => method.ReturnType.Name == "Scalar",
        ("Device", ".ctor" or "op_Implicit" or "ToString") or ("torch", "device" or "get_CUDA") => true,
        ("TensorIndex", _) => method.ReturnType.Name == "TensorIndex",
        ("TensorAccessor`1", "get_Item" or "get_Count" or "ToArray" or "ToNDArray") => true,
        ("TensorAccessor`1", "CopyTo") => method.Parameters[0].ParameterType.IsArray,
        ("DisposeScope", var name) => name.StartsWith("MoveTo", StringComparison.Ordinal) || name is "Detach",
        ("torch" or "Tensor", "NewDisposeScope" or "MoveToOuterDisposeScope" or "MoveToOtherDisposeScope" or "DetachFromDisposeScope") => true,
        _ => false,
    };

    public static bool IsPlumbing(FieldReference field) => IsTorchSharp(field.DeclaringType) && field.DeclaringType.Name == "TensorIndex";

    public static bool BeginsEnumeration(MethodReference method) =>
        method is { Name: "GetEnumerator", DeclaringType.Name: "TensorAccessor`1" or "DataLoader`2" } && IsTorchSharp(method.DeclaringType);

    /// <summary>TorchVision can also reach TorchSharp's internals, which have no counterparts.</summary>
    private static bool IsApi(MethodDefinition method) =>
        !method.IsAssembly && (method.DeclaringType.IsPublic || method.DeclaringType.IsNestedPublic);

    public static bool IsTorchSharp(TypeReference type) => !type.IsArray && type.Scope?.Name == "TorchSharp";

    /// <summary>The nearest TorchSharp class that a class of the program or of a library derives from.</summary>
    public static TypeDefinition? TorchSharpBase(TypeReference type)
    {
        if (type.IsArray || type.IsGenericParameter || IsTorchSharp(type) || type.Scope.Name.StartsWith("System", StringComparison.Ordinal))
        {
            return null;
        }
        var ancestor = type.Resolve()?.BaseType;
        return ancestor is null ? null : IsTorchSharp(ancestor) ? ancestor.Resolve() : TorchSharpBase(ancestor);
    }

    public static bool IsOwnModule(TypeReference type)
    {
        for (var ancestor = TorchSharpBase(type); ancestor is not null; ancestor = ancestor.BaseType?.Resolve())
        {
            if (ancestor.FullName == "TorchSharp.torch/nn/Module")
            {
                return true;
            }
        }
        return false;
    }

    /// <summary>Whether PyTorch would call a counterpart of this override.</summary>
    public static bool IsCallbackOverride(MethodDefinition method) =>
        method is { IsVirtual: true, IsNewSlot: false, Name: "forward" or "backward" }
        && TorchSharpBase(method.DeclaringType) is not null;
}
