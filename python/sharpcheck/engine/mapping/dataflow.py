"""How a call moves, combines or overwrites the elements of its tensors, going by its member's name."""

from functools import lru_cache

from sharpcheck.model.events import Site


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_MOVES = _names(
    "to to_type type_as cpu cuda half float double bfloat16 clone detach alias contiguous pin_memory copy_ set_ "
    "view view_as reshape reshape_as flatten unflatten ravel squeeze unsqueeze expand expand_as t get_T get_mT "
    "transpose permute movedim moveaxis swapaxes narrow slice select split split_with_sizes tensor_split chunk unbind "
    "hsplit vsplit index index_select get_TensorItems set_TensorItems cat concat concatenate stack hstack vstack "
    "column_stack parameters_to_vector Parameter AsParameter .ctor"
)
_LOOKUPS = _names("embedding embedding_bag gather index_put_ index_copy_")
_SELECTS = _names(
    "index index_select get_TensorItems gather take take_along_dim masked_select flip flipud fliplr roll rot90"
)
_PUTS = _names("set_TensorItems index_put_ index_copy_ put_ masked_scatter_")
_DRAWS = _names("normal normal_ uniform_ bernoulli bernoulli_ multinomial poisson random_ exponential_ sample")
_FORMULAS = _names("arange linspace logspace eye zeros ones full empty zeros_like ones_like full_like empty_like")
_ADJUSTS = _names("add add_ op_Addition mul mul_ op_Multiply masked_fill masked_fill_")
_LINEAR = _ADJUSTS | _names("div div_ op_Division sum mean where zero_ index_add_ matmul mm")
_AUTOGRAD = _names("backward gradient apply get_grad set_grad requires_grad_ with_requires_grad")
_OVERWRITES = _names("copy_ set_ zero_ fill_ zeros_ ones_ constant_ normal_ uniform_")
_KEEP_VALUES = _names(
    "requires_grad_ detach_ rename_ squeeze_ unsqueeze_ t_ transpose_ clip_grad_norm_ clip_grad_value_"
)


class Dataflow:
    def __init__(self, name: str) -> None:
        self.reads_no_values = name.endswith("_like") or name.startswith("new_") or name == "get_grad"
        self.reads_only_first = name in ("type_as", "view_as", "reshape_as", "expand_as", "to")
        """Any other tensor gives only a shape, a dtype or a device."""

        self.writes_first = name == "set_TensorItems" or (name.endswith("_") and name not in _KEEP_VALUES)
        self.writes_all_but_first = name == "vector_to_parameters"
        self.overwrites = name in _OVERWRITES
        """The new values do not depend on the old ones."""
        self.zeroes = name == "zero_"
        self.swaps_storage = name == "set_"

        self.only_moves = name in _MOVES
        """It puts elements elsewhere, and computes nothing."""
        self.moves_or_looks_up = self.only_moves or name in _LOOKUPS
        self.selects = name in _SELECTS
        """Its result has elements of its first tensor, in another order or only some."""
        self.puts = name in _PUTS
        self.reorders = name in ("sort", "argsort", "msort", "topk", "unique", "index_copy", "scatter", "index_add")
        self.concatenates = name in ("cat", "concat", "concatenate", "hstack")
        self.stacks = name.endswith("stack")
        self.shares_out = name in ("chunk", "tensor_split")
        self.splits = self.shares_out or name == "split"
        self.joins = self.concatenates or self.stacks
        self.detaches = name == "detach"
        self.is_autograd = name in _AUTOGRAD

        self.draws = name in _DRAWS or name.startswith("rand")
        self.shuffles = name == "randperm"
        self.generates = name in _FORMULAS
        self.normalizes_batch = name in ("batch_norm", "instance_norm")

        self.is_linear = name in _LINEAR
        self.subtracts = name in ("sub", "sub_", "op_Subtraction")
        self.projects = name in ("matmul", "mm")
        self.adds = name in ("add", "add_", "op_Addition", "lerp", "lerp_")
        self.adjusts = name in _ADJUSTS
        """It can add weight decay to a gradient, or mask it."""
        self.multiplies = "mul" in name.lower()
        self.divides = "div" in name.lower()
        self.reduces = name in ("sum", "mean")
        self.averages = name == "mean"
        self.clamps = name in ("clamp_", "clip_")
        self.measures_size = name in ("pow", "square", "abs", "norm")


_named = lru_cache(maxsize=8192)(Dataflow)


def dataflow_of(site: Site) -> Dataflow:
    return _named(site.name)
