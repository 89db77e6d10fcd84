"""How each TorchSharp call is said in PyTorch: by convention where the names agree, and by table rows where not.

Each module of this package adds the rows for one area of the API.
"""

from sharpcheck.engine.mapping import (
    autograd,
    containers,
    creation,
    data,
    distributions,
    functional,
    functions,
    indexing,
    layers,
    modules,
    operators,
    optimizers,
    persistence,
    pybridge,
    schedulers,
    settings,
    tensors,
    torchscript,
    vision,
    vision_files,
    vision_models,
    vision_transforms,
)
from sharpcheck.engine.mapping.table import Effect, ResultKind, Rule, Table

__all__ = ["TABLE", "Effect", "ResultKind", "Rule"]

TABLE = Table()
for _area in (
    autograd,
    containers,
    creation,
    data,
    distributions,
    functional,
    functions,
    indexing,
    layers,
    modules,
    operators,
    optimizers,
    persistence,
    pybridge,
    schedulers,
    settings,
    tensors,
    torchscript,
    vision,
    vision_files,
    vision_models,
    vision_transforms,
):
    TABLE.merge(_area.rows)
