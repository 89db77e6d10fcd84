"""What a call means for training, told from its member's name. Checks and features ask here, and test no names.

A rule's `Effect` decides how a call is compared, and needs a twin. A meaning holds for any call, also one on a class
of the program's own that nothing replays.
"""

from functools import lru_cache

from sharpcheck.model.events import Site


class Meaning:
    def __init__(self, name: str) -> None:
        self.runs_module = name in ("call", "forward")
        self.is_backward = name == "backward"
        self.runs_autograd = name in ("backward", "grad")
        self.is_step = name == "step"
        """Of an optimizer or a scheduler."""
        self.clears_grads = name == "zero_grad"

        self.reads_grad = name == "get_grad"
        self.sets_grad = name == "set_grad"
        self.clips_grads = name in ("clip_grad_norm_", "clip_grad_value_")

        self.is_in_place = name.endswith("_")
        self.sets_elements = name == "set_TensorItems"
        self.may_write = name.endswith(("_", "with_requires_grad")) or name.startswith("set_")
        """A call on a tensor that can change it."""
        self.replaces_memory = name in ("set_grad", "set_", "set_data")
        """It can change where a plain tensor, or its grad, is."""
        self.moves_tensor = name in ("to", "cpu", "cuda", "type_as")
        self.disposes = name == "Dispose"

        self.sets_training_mode = name in ("train", "eval")
        self.lists_parameters = name in ("parameters", "named_parameters")
        self.registers_fields = name == "RegisterComponents"
        self.gives_state_dict = name == "state_dict"
        self.loads_weights = name in ("load", "load_state_dict")

        self.adds_param_group = name == "add_param_group"
        self.sets_learning_rate = name == "set_LearningRate"
        self.saves_optimizer = name == "save_state_dict"

        self.makes_batch = name in ("collate", "fetch")


_named = lru_cache(maxsize=8192)(Meaning)


def meaning_of(site: Site) -> Meaning:
    return _named(site.name)
