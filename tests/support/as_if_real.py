"""Imported by a fork server, this has its workers take the program's virtual GPUs for real ones.

The checker gets none of their generators' states. Its stand-ins draw other numbers, and round as TF32 does: always in
convolutions and RNNs, and in a Linear if the program allows that.
"""

import torch
from torch.nn import functional
from torch.utils._pytree import tree_map_only

from sharpcheck.engine.placement.relocation import Relocation
from sharpcheck.runner.worker import separate


class _ProgramProcess(separate.ProgramProcess):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.has_virtual_gpus = False


class _Stream(separate.Stream):
    def _records(self, heading):
        heading.generators = {index: state for index, state in heading.generators.items() if index < 0}
        return super()._records(heading)


class _Relocation(Relocation):
    def expect(self, record):
        super().expect(record)
        for generator in torch.cuda.default_generators:
            generator.set_offset(generator.get_offset() + 4)


def _rounded(tensor):
    """In float64 too, or the checker's rerun would take this for the twin's own noise."""
    if not tensor.is_cuda:
        return tensor
    nearest = ((tensor.detach().float().view(torch.int32) + 0x1000) & -0x2000).view(torch.float32)
    return tensor + (nearest - tensor.detach())


def _in_tf32(function, is_on=lambda: True):
    return lambda *given: function(*(tree_map_only(torch.Tensor, _rounded, given) if is_on() else given))


separate.ProgramProcess, separate.Stream, separate.Relocation = _ProgramProcess, _Stream, _Relocation
functional.conv2d, torch._VF.lstm = _in_tf32(torch.conv2d), _in_tf32(torch.lstm)
functional.linear = _in_tf32(functional.linear, lambda: torch.backends.cuda.matmul.allow_tf32)
