using System.Runtime.InteropServices;

namespace SharpCheck.Host.Separate;

/// <summary>
/// The C functions of the program's own LibTorchSharp. They are the same from TorchSharp 0.100 on, and a fault in the
/// managed TorchSharp cannot colour what they say. A tensor is the address of an <c>at::Tensor</c>.
/// </summary>
internal sealed unsafe class Libtorch(nint library)
{
    public const int Cpu = 0, Meta = 14;

    private readonly nint type = Export(library, "THSTensor_type"), deviceType = Export(library, "THSTensor_device_type"),
        deviceIndex = Export(library, "THSTensor_device_index"), rank = Export(library, "THSTensor_ndimension"),
        size = Export(library, "THSTensor_size"), stride = Export(library, "THSTensor_stride"), data = Export(library, "THSTensor_data"),
        elementSize = Export(library, "THSTensor_element_size"), requiresGrad = Export(library, "THSTensor_requires_grad"),
        isLeaf = Export(library, "THSTensor_is_leaf"), isSparse = Export(library, "THSTensor_is_sparse"), grad = Export(library, "THSTensor_grad"),
        isConj = Export(library, "THSTensor_is_conj"), isNeg = Export(library, "THSTensor_is_neg"), hasNames = Export(library, "THSTensor_has_names"),
        toDevice = Export(library, "THSTensor_to_device"), dispose = Export(library, "THSTensor_dispose"),
        generatorState = Export(library, "THSGenerator_get_rng_state");

    [ThreadStatic]
    private static nint[]? names;

    public int TypeOf(nint tensor) => ((delegate* unmanaged<nint, sbyte>)type)(tensor);

    public (int Type, int Index) DeviceOf(nint tensor) =>
        (((delegate* unmanaged<nint, int>)deviceType)(tensor), ((delegate* unmanaged<nint, int>)deviceIndex)(tensor));

    public int RankOf(nint tensor) => (int)Ask(rank, tensor);

    public long SizeOf(nint tensor, int dimension) => ((delegate* unmanaged<nint, long, long>)size)(tensor, dimension);

    public long StrideOf(nint tensor, int dimension) => ((delegate* unmanaged<nint, long, long>)stride)(tensor, dimension);

    public long ElementSizeOf(nint tensor) => Ask(elementSize, tensor);

    public byte* DataOf(nint tensor) => (byte*)Ask(data, tensor);

    public bool RequiresGrad(nint tensor) => Test(requiresGrad, tensor);

    public bool IsLeaf(nint tensor) => Test(isLeaf, tensor);

    public bool IsSparse(nint tensor) => Test(isSparse, tensor);

    public bool IsConj(nint tensor) => Test(isConj, tensor);

    public bool IsNeg(nint tensor) => Test(isNeg, tensor);

    public bool HasNames(nint tensor) => Test(hasNames, tensor);

    /// <summary>0 if it has none. This and the other tensors that are returned must be disposed.</summary>
    public nint GradOf(nint tensor) => (nint)Ask(grad, tensor);

    /// <summary>Another handle of the same tensor.</summary>
    public nint Pin(nint tensor)
    {
        var (kind, index) = DeviceOf(tensor);
        // Old versions have one flag fewer, and pass over the last.
        return ((delegate* unmanaged<nint, int, int, byte, byte, nint>)toDevice)(tensor, kind, index, 0, 0);
    }

    /// <summary>The result of a function of one tensor, such as <c>cpu</c>, or 0 if that fails or is not there.</summary>
    public nint Apply(string name, nint tensor) => (nint)Ask(Export(library, $"THSTensor_{name}"), tensor);

    public void Copy(nint target, nint source) => ((delegate* unmanaged<nint, nint, byte, void>)NativeLibrary.GetExport(library, "THSTensor_copy_"))(target, source, 0);

    public void SetGrad(nint tensor, nint grad) => ((delegate* unmanaged<nint, nint, void>)NativeLibrary.GetExport(library, "THSTensor_set_grad"))(tensor, grad);

    public double ScaleOf(nint tensor) => ((delegate* unmanaged<nint, double>)Export(library, "THSTensor_q_scale"))(tensor);

    public string?[] NamesOf(nint tensor)
    {
        ((delegate* unmanaged<nint, delegate* unmanaged<nint, nint*>, void>)Export(library, "THSTensor_names"))(tensor, &RoomForNames);
        return [.. names!.Select(name => Marshal.PtrToStringUTF8(name)).Select(name => name == "*" ? null : name)];
    }

    public nint Ones(long count) =>
        ((delegate* unmanaged<long*, int, sbyte, int, int, byte, nint>)Export(library, "THSTensor_ones"))(&count, 1, 0, Cpu, -1, 0);

    public void Dispose(nint tensor) => ((delegate* unmanaged<nint, void>)dispose)(tensor);

    public nint DefaultGenerator() => ((delegate* unmanaged<nint>)Export(library, "THSGenerator_default_generator"))();

    public nint StateOf(nint generator) => (nint)Ask(generatorState, generator);

    /// <summary>A function that takes nothing, or null if this version lacks it. A <c>bool</c> fills only the lowest byte.</summary>
    public Func<int>? Setting(string name) => Export(library, name) is not 0 and var function ? () => ((delegate* unmanaged<int>)function)() : null;

    private static nint Export(nint library, string name) => NativeLibrary.TryGetExport(library, name, out var address) ? address : 0;

    private static long Ask(nint function, nint argument) => function == 0 || argument == 0 ? 0 : ((delegate* unmanaged<nint, long>)function)(argument);

    private static bool Test(nint function, nint tensor) => (byte)Ask(function, tensor) != 0;

    [UnmanagedCallersOnly]
    private static nint* RoomForNames(nint count) => (nint*)Marshal.UnsafeAddrOfPinnedArrayElement(names = GC.AllocateArray<nint>((int)count, pinned: true), 0);
}
