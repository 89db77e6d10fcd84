using Mono.Cecil;

namespace SharpCheck.Host.Weaving;

/// <summary>Decides which calls are worth an event.</summary>
internal static class TapRules
{
    /// <summary>The assembly and the namespace of a library whose calls are checked as wholes, against Python's readers.</summary>
    public const string PyBridge = "TorchSharp.PyBridge";

    // These build arguments, read elements or manage memory, and have no twins.
    private static readonly HashSet<string> PlumbingTypes =
    [
        "Scalar", "ScalarExtensionMethods", "BFloat16", "Device", "TensorIndex", "Size", "TensorAccessor`1",
        "DisposeScope", "DisposeScopeManager", "ThreadDisposeScopeStatistics", "LifetimeStatistics", "BigEndianReader",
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
        if (type.FullName is "SharpCheck.Expect" || VisionRules.IsTapped(method))
        {
            return true;
        }
        if (type.Scope?.Name == PyBridge && method.Module.Assembly.Name.Name != PyBridge)
        {
            return !method.HasThis;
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

    /// <summary>Whether it is a function or a factory of TorchAudio's, whose result nothing is compared with.</summary>
    public static bool IsAudio(MethodDefinition method) => method is { IsPublic: true, IsStatic: true }
        && method.DeclaringType.FullName is "TorchSharp.torchaudio/functional" or "TorchSharp.torchaudio/transforms" or "TorchSharp.torchaudio/models";

    public static bool IsPlumbing(FieldReference field) => IsTorchSharp(field.DeclaringType) && field.DeclaringType.Name == "TensorIndex";

    /// <summary>Whether only the run can tell if it lands in TorchSharp. <paramref name="inherited"/> is from <see cref="InheritedForInterfaces"/>.</summary>
    public static bool IsIndirect(MethodReference method, HashSet<string> inherited) => method.DeclaringType switch
    {
        { Namespace: "System.Collections.Generic", Name: "ICollection`1" or "IList`1" or "IDictionary`2" } and GenericInstanceType collection =>
            method.Name is "Add" or "Insert" or "Remove" or "RemoveAt" or "Clear" or "set_Item" && collection.GenericArguments.Any(MayBeRegistered),
        { Namespace: "System" or "System.Reflection" or "System.Reflection.Emit" } owner =>
            IsReflection(owner.FullName, method.Name) && (owner.Name != "ILGenerator" || method.Parameters.Any(each => each.ParameterType.Name is "MethodInfo" or "ConstructorInfo")),
        var owner => inherited.Contains(method.Name) && !owner.IsArray && !IsTorchSharp(owner) && owner.Resolve() is { IsInterface: true } && method.HasThis,
    };

    /// <summary>The ways to use a member that is given as a value. <c>CreateDelegate</c> is left to <see cref="LateBindingWeaver"/>.</summary>
    public static bool IsReflection(string owner, string name) => (owner, name) is
        ("System.Reflection.MethodBase", "Invoke" or "get_MethodHandle")
        or ("System.Reflection.ConstructorInfo", "Invoke")
        or ("System.Reflection.PropertyInfo", "GetValue" or "SetValue")
        or ("System.Reflection.FieldInfo", "SetValue")
        or ("System.Activator" or "System.Reflection.Assembly", "CreateInstance")
        or ("System.Type", "InvokeMember")
        or ("System.Reflection.MethodInvoker" or "System.Reflection.ConstructorInvoker", "Create")
        or ("System.Reflection.Emit.ILGenerator", "Emit" or "EmitCall");

    /// <summary>A virtual method that a class inherits implements the class's interfaces directly. For any other, the compiler writes a call.</summary>
    public static IEnumerable<string> InheritedForInterfaces(TypeDefinition type)
    {
        for (var ancestor = type.HasInterfaces ? TorchSharpBase(type) : null; ancestor is { BaseType: not null }; ancestor = ancestor.BaseType?.Resolve())
        {
            foreach (var method in ancestor.Methods.Where(method => method is { IsVirtual: true, IsPublic: true, IsAbstract: false }))
            {
                yield return method.Name;
            }
        }
    }

    /// <summary>Whether a parameter may be a lazy sequence. A DataLoader's shuffler is read an epoch at a time, and may be endless.</summary>
    public static bool IsPrefetched(string? name, string typeName) => typeName == "IEnumerable`1" && name is not ("this" or "shuffler");

    public static bool BeginsEnumeration(MethodReference method) =>
        method is { Name: "GetEnumerator", DeclaringType.Name: "TensorAccessor`1" or "DataLoader`2" } && IsTorchSharp(method.DeclaringType);

    /// <summary>Whether a <c>ModuleList</c> or another container could hold it.</summary>
    private static bool MayBeRegistered(TypeReference item) => item is GenericInstanceType { Name: "ValueTuple`2" or "KeyValuePair`2" } pair
        ? MayBeRegistered(pair.GenericArguments[1])
        : item.Name != "Tensor" && MayBePart(item);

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

    /// <summary>Whether a value of this type may be a tensor or a module.</summary>
    public static bool MayBePart(TypeReference type) =>
        type is { MetadataType: MetadataType.Class or MetadataType.GenericInstance, IsValueType: false } && (IsTorchSharp(type) || IsOwnModule(type));

    /// <summary>Whether PyTorch would call a counterpart of this override.</summary>
    public static bool IsCallbackOverride(MethodDefinition method) =>
        method is { IsVirtual: true, IsNewSlot: false, Name: "forward" or "backward" }
        && TorchSharpBase(method.DeclaringType) is not null && !VisionRules.IsLayer(method.DeclaringType.FullName);
}
