using Mono.Cecil;

namespace SharpCheck.Host.Weaving;

/// <summary>Arithmetic on Cecil's type references.</summary>
internal static class Signatures
{
    /// <summary>A type from the signature of <paramref name="method"/>, with that call's generic arguments filled in.</summary>
    public static TypeReference Close(TypeReference type, MethodReference method) => type switch
    {
        GenericParameter { Type: GenericParameterType.Method } parameter =>
            ((GenericInstanceMethod)method).GenericArguments[parameter.Position],
        GenericParameter parameter => ((GenericInstanceType)method.DeclaringType).GenericArguments[parameter.Position],
        ArrayType { ContainsGenericParameter: true } array => WithElement(array, Close(array.ElementType, method)),
        ByReferenceType reference => new ByReferenceType(Close(reference.ElementType, method)),
        PointerType pointer => new PointerType(Close(pointer.ElementType, method)),
        IModifierType modified => Close(modified.ElementType, method),
        GenericInstanceType instance =>
            Instantiate(instance.ElementType, instance.GenericArguments.Select(argument => Close(argument, method))),
        _ => type,
    };

    public static GenericInstanceType Instantiate(TypeReference type, IEnumerable<TypeReference> arguments)
    {
        var instance = new GenericInstanceType(type);
        foreach (var argument in arguments)
        {
            instance.GenericArguments.Add(argument);
        }
        return instance;
    }

    public static GenericInstanceMethod Instantiate(MethodReference method, IEnumerable<TypeReference> arguments)
    {
        var instance = new GenericInstanceMethod(method);
        foreach (var argument in arguments)
        {
            instance.GenericArguments.Add(argument);
        }
        return instance;
    }

    /// <summary>The element type, if <paramref name="type"/> is an instance of the named generic type.</summary>
    public static TypeReference? ElementOf(TypeReference type, string genericName) =>
        type is GenericInstanceType instance && instance.Name == genericName ? instance.GenericArguments[0] : null;

    public static bool CanBox(TypeReference type) =>
        type.MetadataType is not (MetadataType.Void or MetadataType.Pointer or MetadataType.FunctionPointer or MetadataType.ByReference)
        && !(type.IsValueType && type.Resolve()?.CustomAttributes.Any(mark => mark.AttributeType.Name == "IsByRefLikeAttribute") != false);

    /// <summary>A short name such as <c>IEnumerable&lt;Parameter&gt;</c> or <c>Int64[]</c>.</summary>
    public static string ShortName(TypeReference type) => type switch
    {
        GenericInstanceType { Name: "Nullable`1" } nullable => ShortName(nullable.GenericArguments[0]),
        GenericInstanceType instance =>
            $"{instance.Name.Split('`')[0]}<{string.Join(",", instance.GenericArguments.Select(ShortName))}>",
        ByReferenceType reference => ShortName(reference.ElementType),
        _ => type.Name,
    };

    /// <summary>A dotted name without generic arity, such as <c>TorchSharp.torch.nn.Module</c>.</summary>
    public static string DottedName(TypeReference type)
    {
        var plain = type.GetElementType();
        var outer = plain.DeclaringType is { } declaring ? DottedName(declaring) : plain.Namespace;
        var name = plain.Name.Split('`')[0];
        return outer.Length == 0 ? name : $"{outer}.{name}";
    }

    private static ArrayType WithElement(ArrayType array, TypeReference element)
    {
        var result = new ArrayType(element);
        result.Dimensions.Clear();
        foreach (var dimension in array.Dimensions)
        {
            result.Dimensions.Add(dimension);
        }
        return result;
    }
}
