using System.Runtime.CompilerServices;
using static TorchSharp.torch;

namespace SharpCheck.Host.Tapping;

/// <summary>Asks libtorch for the elements behind the result of <c>data&lt;T&gt;()</c>, which a program may read by the million.</summary>
internal static unsafe class Elements
{
    public const string Accessor = "TorchSharp.Utils.TensorAccessor";

    /// <summary>The address of <c>locate</c>, in <c>bridge/native/elements.cpp</c> or in <see cref="Separate.TensorReader"/>.</summary>
    public static nint Locator { get; set; }

    public static bool AreReadBy(Weaving.CallSite site) => site.Type == Accessor;

    public static bool IsAccessor(object source) => source.GetType() is { Name: "TensorAccessor`1" } type && type.Assembly == typeof(Tensor).Assembly;

    public static Tensor? TensorOf(object accessor) => Fields.Read(accessor, "_tensor") as Tensor;

    /// <summary>-1 if the tensor has been disposed.</summary>
    public static long CountOf(object accessor) => Locate(accessor, [], out _);

    /// <summary>One index counts through all the elements. False wherever there is doubt.</summary>
    public static bool Holds(object accessor, ReadOnlySpan<long> indices, object value)
    {
        Locate(accessor, indices, out var address);
        return address != null && value.Equals(RuntimeHelpers.Box(ref *address, value.GetType().TypeHandle));
    }

    private static long Locate(object accessor, ReadOnlySpan<long> indices, out byte* address)
    {
        address = null;
        if (TensorOf(accessor) is not { IsInvalid: false } tensor)
        {
            return -1;
        }
        fixed (long* first = indices)
        fixed (byte** found = &address)
        {
            var count = ((delegate* unmanaged<nint, long*, long, byte**, long>)Locator)(tensor.Handle, first, indices.Length, found);
            GC.KeepAlive(tensor);
            return count;
        }
    }
}
