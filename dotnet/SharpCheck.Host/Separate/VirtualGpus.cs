using System.Runtime.InteropServices;

namespace SharpCheck.Host.Separate;

/// <summary>The library in <c>system/devices/native</c>, built for the program's libtorch. That must be loaded first.</summary>
internal sealed unsafe class VirtualGpus
{
    private readonly nint generators;

    public VirtualGpus(string path, int count)
    {
        var library = NativeLibrary.Load(path);
        if (((delegate* unmanaged<int, nint>)NativeLibrary.GetExport(library, "sharpcheck_devices_install"))(count) is not 0 and var error)
        {
            throw new DllNotFoundException($"The virtual GPUs could not be installed: {Marshal.PtrToStringUTF8(error)}");
        }
        (Count, generators) = (count, NativeLibrary.GetExport(library, "sharpcheck_devices_generators"));
    }

    public int Count { get; }

    /// <summary>Has the process end when the program uses a GPU's memory through a pointer, as it would on a real one.</summary>
    public static void ExitAtTouch(nint guard, int exitCode) =>
        ((delegate* unmanaged<int, void>)NativeLibrary.GetExport(guard, "sharpcheck_pointers_exit_at_touch"))(exitCode);

    /// <summary>A seed and an offset for each.</summary>
    public void ReadGenerators(long[] positions)
    {
        fixed (long* first = positions)
        {
            ((delegate* unmanaged<long*, void>)generators)(first);
        }
    }
}
