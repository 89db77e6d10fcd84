using System.Runtime.InteropServices;

namespace SharpCheck.Host.Lifetimes;

/// <summary>Gives the virtual GPUs a size. The twins may be on the same ones, and must take no room there.</summary>
internal static unsafe class GpuLimit
{
    private static delegate* unmanaged<int, void> count;

    public static bool IsSet => count != null;

    public static void Set(string library, long bytes)
    {
        var loaded = NativeLibrary.Load(library);
        ((delegate* unmanaged<long, void>)NativeLibrary.GetExport(loaded, "sharpcheck_devices_limit_memory"))(bytes);
        count = (delegate* unmanaged<int, void>)NativeLibrary.GetExport(loaded, "sharpcheck_devices_count_memory");
    }

    public static void Count(bool isOn)
    {
        if (IsSet)
        {
            count(isOn ? 1 : 0);
        }
    }
}
