namespace SharpCheck.Host.Separate;

/// <summary>What the twins would get from a libtorch that they shared with the program: modes, settings and generators.</summary>
internal sealed unsafe class GlobalState(Libtorch libtorch, VirtualGpus? gpus)
{
    private readonly Func<int>? grad = libtorch.Setting("THSAutograd_isGradEnabled"), inference = libtorch.Setting("THSAutograd_isInferenceModeEnabled");
    private readonly nint generator = libtorch.DefaultGenerator();
    private readonly Dictionary<string, int> settingsSent = [];
    private readonly Dictionary<int, byte[]> positionsSent = [];
    private readonly long[] gpuPositions = new long[2 * (gpus?.Count ?? 0)];

    // By their names in capture/trace/shared_state.py.
    private readonly (string Name, Func<int>? Read)[] settings =
    [
        ("threads", libtorch.Setting("THSTorch_get_num_threads")),
        ("anomaly", libtorch.Setting("THSAutograd_isAnomalyEnabled")),
        ("anomaly_nan", libtorch.Setting("THSAutograd_shouldCheckNaN")),
        ("flash_attention", libtorch.Setting("THSBackend_cuda_get_enable_flash_sdp")),
        ("math_attention", libtorch.Setting("THSBackend_cuda_get_enable_math_sdp")),
        ("cudnn_tf32", libtorch.Setting("THSBackend_cudnn_get_allow_tf32")),
        ("matmul_tf32", libtorch.Setting("THSBackend_cublas_get_allow_tf32")),
    ];

    /// <summary>Three values: this thread's modes, and the settings and the generators that have changed. The CPU's generator is -1.</summary>
    public void WriteChanges(Packer packer)
    {
        packer.Integer((IsOn(grad) ? 1 : 0) + (IsOn(inference) ? 2 : 0));
        var (place, count) = (packer.Map(), 0);
        foreach (var (name, read) in settings)
        {
            if (read is not null && (name == "threads" ? read() : (byte)read()) is var now && now != settingsSent.GetValueOrDefault(name, -1))
            {
                packer.Text(name);
                packer.Integer(settingsSent[name] = now);
                count++;
            }
        }
        packer.Count(place, count);

        var state = libtorch.StateOf(generator);
        (place, count) = (packer.Map(), WriteIfMoved(packer, -1, new(libtorch.DataOf(state), (int)libtorch.SizeOf(state, 0))));
        libtorch.Dispose(state);
        gpus?.ReadGenerators(gpuPositions);
        for (var index = 0; 2 * index < gpuPositions.Length; index++)
        {
            count += WriteIfMoved(packer, index, System.Runtime.InteropServices.MemoryMarshal.AsBytes(gpuPositions.AsSpan(2 * index, 2)));
        }
        packer.Count(place, count);
    }

    private static bool IsOn(Func<int>? read) => read is not null && (byte)read() != 0;

    private int WriteIfMoved(Packer packer, int device, ReadOnlySpan<byte> position)
    {
        if (position.SequenceEqual(positionsSent.GetValueOrDefault(device)))
        {
            return 0;
        }
        packer.Integer(device);
        packer.Bytes(positionsSent[device] = position.ToArray());
        return 1;
    }
}
