"""Seeds, generators, defaults, and questions about the machine."""

import ctypes

import torch

from sharpcheck.engine.mapping.convention import member, namesake_in, nothing, positional
from sharpcheck.engine.mapping.table import Effect, Table
from sharpcheck.engine.twins.invocation import Invocation

rows = Table()

rows.add("torch torch.random", "manual_seed", positional(torch.manual_seed), effect=Effect.SEED)
rows.add("torch.cuda", "manual_seed manual_seed_all", namesake_in(torch.cuda), effect=Effect.SEED)
rows.add("torch torch.random", "get_rng_state set_rng_state", namesake_in(torch.random))
rows.add("torch.Generator", "manual_seed get_state set_state get_device", member)
rows.add("torch.Generator", "get_Default", lambda call: torch.default_generator)


@rows.row("torch torch.random torch.Generator", "initial_seed")
def _initial_seed(call: Invocation) -> int:
    """C# holds the same 64 bits in a signed number."""
    return ctypes.c_int64((call.receiver or torch.default_generator).initial_seed()).value


@rows.row("torch.Generator", ".ctor")
def _generator(call: Invocation) -> torch.Generator:
    return torch.Generator(call["device"] or "cpu").manual_seed(call["seed"])


@rows.row("torch", "set_default_dtype set_default_tensor_type")
def _set_default_dtype(call: Invocation) -> None:
    before, dtype = torch.get_default_dtype(), call["t"].dtype if "t" in call else call["dtype"]
    try:
        torch.set_default_dtype(dtype)
    except TypeError as error:
        # This is how PyTorch refuses an integer dtype.
        raise ValueError(str(error)) from error
    torch.set_default_dtype(before)
    call.twin_globals.default_dtype = dtype


@rows.row("torch", "set_default_device")
def _set_default_device(call: Invocation) -> None:
    call.twin_globals.default_device = torch.device(call["device"])


rows.add("torch", "get_default_device", lambda call: call.twin_globals.default_device)

# Both sides share one libtorch, so repeating these could only disturb the program.
rows.add("torch.cuda", "is_available device_count is_cudnn_available synchronize", nothing, effect=Effect.HOUSEKEEPING)
rows.add(
    "torch",
    "cuda_is_available mps_is_available get_num_threads set_num_threads get_num_interop_threads "
    "set_num_interop_threads get_CurrentDisposeScope CheckForErrors",
    nothing,
    effect=Effect.HOUSEKEEPING,
)
rows.add("torch.Generator", "Dispose", nothing, effect=Effect.HOUSEKEEPING)
rows.add("torch.Tensor", "GetHashCode get_Handle", nothing, effect=Effect.HOUSEKEEPING)
rows.add("torch.autograd", "detect_anomaly set_detect_anomaly", nothing, effect=Effect.HOUSEKEEPING)
rows.add("AnomalyMode", ".ctor Dispose get_IsEnabled get_ShouldCheckNaN", nothing, effect=Effect.HOUSEKEEPING)
rows.add("torch torch.random", "seed", nothing, effect=Effect.HOUSEKEEPING)
rows.add("torch.nn.utils.rnn.PackedSequence", "Dispose", nothing, effect=Effect.HOUSEKEEPING)
