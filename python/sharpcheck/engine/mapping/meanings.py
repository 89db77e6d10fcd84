"""What a call means for training, told from its member's name. Checks and features ask here, and test no names.

A rule's `Effect` decides how a call is compared, and needs a twin. A meaning holds for any call, also one on a class
of the program's own that nothing replays.
"""

import re
from functools import lru_cache

from sharpcheck.model.events import Call, Event, Site

CONTAINERS = ("ModuleList", "ModuleDict", "ParameterList", "ParameterDict")
_FILL_A_CONTAINER = (*CONTAINERS, ".ctor", "Add", "append", "extend", "Insert", "set_Item")
_REGISTER = ("Sequential", "RegisterComponents", "register_module", "add_module")
_READ_A_PART = (
    *("get_weight", "get_bias", "GetEnumerator", "get_Item", "get_Count", "get_SequentialItems", "get_training"),
    *("get_parameter", "get_buffer", "has_parameter", "has_buffer", "ContainsKey"),
)
_READS_OUT = re.compile(
    r"item|data|tolist|get_bytes|op_Explicit|ReadCpu\w+|[sS]ave|To(Scalar|Single|Double|Half|U?Int\d+|S?Byte|Boolean)"
)


class Meaning:
    def __init__(self, name: str) -> None:
        self.runs_module = name in ("call", "forward")
        self.runs_module_with_indices = name == "forward_with_indices"
        self.applies_function = name == "apply"
        self.is_backward = name == "backward"
        self.runs_autograd = name in ("backward", "grad")
        self.is_step = name == "step"
        """Of an optimizer or a scheduler."""
        self.clears_grads = name == "zero_grad"
        self.begins_step = self.runs_module or self.clears_grads or self.is_backward
        self.is_training = self.begins_step or self.is_step

        self.reads_grad = name == "get_grad"
        self.sets_grad = name == "set_grad"
        self.clips_grads = name in ("clip_grad_norm_", "clip_grad_value_")

        self.is_in_place = name.endswith("_")
        self.writes_values = self.is_in_place and name not in ("requires_grad_", "detach_")
        self.copies_values = name in ("copy_", "ReadBytesFromStream", "Load", "set_weight", "set_bias")
        self.ignores_values = name.endswith("_like") or name.startswith("new_") or name == "get_grad"
        self.is_about_requires_grad = "requires_grad" in name
        self.sets_elements = name == "set_TensorItems"
        self.may_write = name.endswith(("_", "with_requires_grad")) or name.startswith("set_")
        """A call on a tensor that can change it."""
        self.replaces_memory = name in ("set_grad", "set_", "set_data")
        """It can change where a plain tensor, or its grad, is."""
        self.moves_tensor = name in ("to", "cpu", "cuda", "type_as")
        self.moves_to = name if name in ("cpu", "cuda") else None
        """The type of device, where the name alone gives it."""
        self.ranks_elements = name in ("topk", "sort", "argsort", "kthvalue", "median", "nanmedian", "mode")
        self.clones = name == "clone"
        self.asks_strides = name in ("stride", "storage_offset", "is_contiguous")
        self.uses_pinned_memory = name in ("pin_memory", "is_pinned")
        self.reads_unset_memory = name == "lstsq"
        self.reads_as_type = name in ("item", "data")
        self.reads_out = _READS_OUT.fullmatch(name) is not None
        """On a tensor, it gives the program the elements."""
        self.fills_array = name == "CopyTo"
        self.advances = name == "MoveNext"
        self.property_name = name.removeprefix("get_")
        self.disposes = name == "Dispose"

        self.sets_training_mode = name in ("train", "eval")
        self.reads_training_mode = name == "get_training"
        self.lists_parameters = name in ("parameters", "named_parameters")
        self.registers_fields = name == "RegisterComponents"
        self.fills_container = name in _FILL_A_CONTAINER
        self.assembles_module = self.fills_container or name in _REGISTER
        self.keeps_structure = self.runs_module or self.clears_grads or self.lists_parameters or name in _READ_A_PART
        """It leaves a module's parts and modes as they were."""
        self.gives_state_dict = name == "state_dict"
        self.loads_weights = name in ("load", "load_state_dict", "load_py", "load_safetensors", "load_checkpoint")

        self.loads = name.lower().startswith(("load", "unpickle"))
        self.loads_folder = name == "load_checkpoint"
        self.saves = name.lower().startswith(("save", "pickle"))
        self.loads_tensor = name == "Load"
        self.loads_state_dict = name == "load_state_dict"
        self.maps_file = name == "from_file"

        self.adds_param_group = name == "add_param_group"
        self.sets_learning_rate = name == "set_LearningRate"
        self.saves_optimizer = name in ("save_state_dict", "save_py")

        self.collates = name == "collate"
        self.makes_batch = name in ("collate", "fetch")


_named = lru_cache(maxsize=8192)(Meaning)


def meaning_of(site: Site) -> Meaning:
    return _named(site.name)


def news_in(event: Event) -> str | None:
    """The name of a DistributedNews, if the event is one."""
    return event.site.name if type(event) is Call and event.site.type == "SharpCheck.Distributed" else None


def is_pybridge(site: Site) -> bool:
    return site.type.startswith("TorchSharp.PyBridge.")


def is_script(site: Site) -> bool:
    return site.type.startswith("TorchSharp.torch.jit")


def archives_tensor(site: Site) -> bool:
    """`save` and `load` use libtorch's format for a tensor, and `Save` and `Load` use TorchSharp's own."""
    return site.name in ("save", "load") and site.type in ("TorchSharp.torch", "TorchSharp.torch.Tensor")
