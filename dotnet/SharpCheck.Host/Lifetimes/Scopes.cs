using System.Runtime.CompilerServices;
using SharpCheck.Host.Weaving;
using TorchSharp;

namespace SharpCheck.Host.Lifetimes;

/// <summary>The hidden fields of tensors and scopes, which <see cref="TorchSharpWeaver"/> has found or added.</summary>
internal static class Scopes
{
    public const string OwnerField = "<OwningDisposeScope>k__BackingField", ContentsField = "<Disposables>k__BackingField";

    public static Life? LifeOf(torch.Tensor tensor) => (Life?)Added(tensor);

    public static Act? OpeningOf(DisposeScope scope) => (Act?)Added(scope);

    [UnsafeAccessor(UnsafeAccessorKind.Field, Name = OwnerField)]
    public static extern ref DisposeScope? OwnerOf(torch.Tensor tensor);

    /// <summary>Null during a probe.</summary>
    [UnsafeAccessor(UnsafeAccessorKind.Field, Name = ContentsField)]
    public static extern ref HashSet<IDisposable>? ContentsOf(DisposeScope scope);

    [UnsafeAccessor(UnsafeAccessorKind.Field, Name = TorchSharpWeaver.AddedField)]
    private static extern ref object? Added(torch.Tensor tensor);

    [UnsafeAccessor(UnsafeAccessorKind.Field, Name = TorchSharpWeaver.AddedField)]
    private static extern ref object? Added(DisposeScope scope);
}
