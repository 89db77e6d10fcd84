using Mono.Cecil;
using SharpCheck.Host.Weaving;

namespace SharpCheck.Host.Describing;

internal sealed record ApiParameter(string Name, string Type, string Csharp, bool Optional, object? Default, bool ByRef);

internal sealed record ApiMember(
    string Assembly,
    string Type,
    string Name,
    bool IsStatic,
    bool IsTapped,
    bool IsAccessor,
    bool IsRetired,
    string[] TypeParameters,
    string[] Ancestors,
    ApiParameter[] Parameters,
    string Returns);

/// <summary>Lists the public members of a TorchSharp build and its libraries from their metadata, without running any of their code.</summary>
internal static class ApiDescriber
{
    /// <param name="paths">TorchSharp's, and then the libraries'.</param>
    public static object Serve(string[] paths)
    {
        using var resolver = new BuildResolver(paths[0]);
        var module = resolver.TorchSharp.MainModule;
        // The rules of tapping are about references, as a program has them.
        using var program = ModuleDefinition.CreateModule("Program", new ModuleParameters { Kind = ModuleKind.Dll, AssemblyResolver = resolver });
        var types = paths.Skip(1).Select(resolver.Add).Prepend(module).SelectMany(each => each.GetTypes()).Where(IsPublic).ToList();
        var members = types
            .Where(type => Signatures.DottedName(type).StartsWith("TorchSharp.", StringComparison.Ordinal))
            .Where(type => type.BaseType?.Name != "MulticastDelegate")
            .SelectMany(type => type.Methods)
            .Where(method => method.IsPublic)
            .Select(method => DescribeMember(method, TapRules.IsTapped(program.ImportReference(method))));
        var enums = types.Where(type => type.IsEnum).ToDictionary(
            CSharpName,
            type => type.Fields.Where(field => field.HasConstant).Select(field => new[] { field.Name, field.Constant }).ToList());
        return new { Version = module.Assembly.Name.Version.ToString(3), Members = members.ToList(), Enums = enums };
    }

    private static bool IsPublic(TypeDefinition type) => type.IsPublic || (type.IsNestedPublic && IsPublic(type.DeclaringType));

    private static ApiMember DescribeMember(MethodDefinition method, bool isTapped) => new(
        method.Module.Assembly.Name.Name,
        Signatures.DottedName(method.DeclaringType),
        method.Name,
        method.IsStatic,
        isTapped,
        method.IsGetter || method.IsSetter,
        method.CustomAttributes.Any(mark => mark is { AttributeType.Name: "ObsoleteAttribute", ConstructorArguments: [_, { Value: true }] }),
        [.. method.DeclaringType.GenericParameters.Concat(method.GenericParameters).Select(parameter => parameter.Name)],
        [.. Ancestors(method.DeclaringType).Select(Signatures.DottedName)],
        [.. method.Parameters.Select(DescribeParameter)],
        Signatures.ShortName(method.ReturnType));

    private static ApiParameter DescribeParameter(ParameterDefinition parameter) => new(
        parameter.Name,
        Signatures.ShortName(parameter.ParameterType),
        CSharpName(parameter.ParameterType),
        parameter.IsOptional,
        parameter.Constant is double.NaN or double.PositiveInfinity or double.NegativeInfinity ? null : parameter.Constant,
        parameter.ParameterType.IsByReference);

    private static IEnumerable<TypeDefinition> Ancestors(TypeDefinition type) =>
        type.BaseType?.Scope is { } scope && (scope == type.Module || scope.Name == "TorchSharp") && type.BaseType.Resolve() is { } parent ? [parent, .. Ancestors(parent)] : [];

    /// <summary>The type as source code would name it.</summary>
    private static string CSharpName(TypeReference type) => type switch
    {
        GenericParameter => type.Name,
        ByReferenceType reference => CSharpName(reference.ElementType),
        ArrayType array => $"{CSharpName(array.ElementType)}[{new string(',', array.Rank - 1)}]",
        GenericInstanceType instance => $"{Signatures.DottedName(type)}<{string.Join(",", instance.GenericArguments.Select(CSharpName))}>",
        _ => Signatures.DottedName(type),
    };

    private sealed class BuildResolver : DefaultAssemblyResolver
    {
        public BuildResolver(string torchSharpPath)
        {
            AddSearchDirectory(Path.GetDirectoryName(typeof(object).Assembly.Location));
            TorchSharp = AssemblyDefinition.ReadAssembly(torchSharpPath, new ReaderParameters { AssemblyResolver = this });
            RegisterAssembly(TorchSharp);
        }

        public AssemblyDefinition TorchSharp { get; }

        public ModuleDefinition Add(string path)
        {
            var library = AssemblyDefinition.ReadAssembly(path, new ReaderParameters { AssemblyResolver = this });
            RegisterAssembly(library);
            return library.MainModule;
        }

        // A library may have been built against another version.
        public override AssemblyDefinition Resolve(AssemblyNameReference name) => name.Name == "TorchSharp" ? TorchSharp : base.Resolve(name);
    }
}
