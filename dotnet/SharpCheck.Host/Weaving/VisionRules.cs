using Mono.Cecil;

namespace SharpCheck.Host.Weaving;

/// <summary>Decides which of TorchVision's members are held to torchvision. The rest, such as its datasets, are only woven.</summary>
internal static class VisionRules
{
    public const string Assembly = "TorchVision";
    public const string Transforms = "TorchSharp.torchvision.transforms";
    private const string Ops = "TorchSharp.torchvision.ops";

    /// <summary>Within its own assembly, a type's scope is the module.</summary>
    public static bool IsVision(TypeReference type) => !type.IsArray && type.Scope?.Name is Assembly or $"{Assembly}.dll";

    public static bool IsTapped(MethodReference method)
    {
        if (!IsVision(method.DeclaringType) || method.Resolve() is not { IsPublic: true, DeclaringType: { IsPublic: true } or { IsNestedPublic: true } } definition)
        {
            return false;
        }
        var owner = Signatures.DottedName(method.DeclaringType);
        // A model is compared as a whole, so the blocks that it asks for are its own affair.
        var isFromOutside = method.Module != definition.Module;
        return owner is Transforms or $"{Transforms}.functional" or "TorchSharp.VisionExtensionMethods"
                or "TorchSharp.torchvision.utils"
            || (isFromOutside && (owner == Ops || method.Name is "decode_image" || UsesFile(method.Name) || MakesModule(owner, method.Name, method.ReturnType.Name)));
    }

    public static bool UsesFile(string name) => name is "read_file" or "read_image" or "write_png" or "write_image" or "save_image";

    /// <summary>Whether it makes one of TorchVision's own module classes, whose layers are followed as the program's are.</summary>
    public static bool MakesModule(string owner, string name, string returns) => owner switch
    {
        "TorchSharp.torchvision.models" => true,
        Ops => name == returns,
        _ => (name == ".ctor" || name.StartsWith("ResNet", StringComparison.Ordinal))
            && owner.StartsWith("TorchSharp.", StringComparison.Ordinal)
            && owner[(owner.LastIndexOf('.') + 1)..] is "AlexNet" or "GoogleNet" or "InceptionV3" or "ResNet" or "VGG"
                or "DropBlock2d" or "DropBlock3d" or "Permute" or "SqueezeExcitation" or "StochasticDepth",
    };

    /// <summary>A transform that is also a module. It is compared from outside, as one of TorchSharp's layers is.</summary>
    public static bool IsLayer(string? fullName) => fullName is "TorchSharp.torchvision/GaussianBlur" or "TorchSharp.torchvision+GaussianBlur";
}
