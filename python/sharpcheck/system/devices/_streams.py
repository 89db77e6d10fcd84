"""`torch.cuda.Stream` and `torch.cuda.Event`, built on the device-neutral classes that every build of torch has."""

from typing import Any, Self

import torch


class Stream(torch.Stream):
    """A stream on a virtual GPU. Its work is always complete."""

    def __new__(cls, device: torch.types.Device = None, priority: int = 0, **identity: int) -> Self:
        base: Any = torch.Stream
        if identity:
            stream: Self = base.__new__(cls, **identity)
        else:
            index = torch.cuda._utils._get_device_index(device, optional=True)
            stream = base.__new__(cls, torch.device("cuda", index), priority=priority)
        return stream

    @property
    def cuda_stream(self) -> int:
        return self.stream_id


class Event(torch.Event):
    """An event on a virtual GPU. It records the host's time."""

    def __new__(cls, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> Self:
        base: Any = torch.Event
        event: Self = base.__new__(
            cls, "cuda", enable_timing=enable_timing, blocking=blocking, interprocess=interprocess
        )
        return event


def patch() -> None:
    for module in (torch.cuda, torch.cuda.streams):
        vars(module).update(Stream=Stream, Event=Event)
    vars(torch._C).update(
        _cuda_getCurrentStream=_current_stream,
        _cuda_getDefaultStream=lambda index: (0, *_current_stream(index)[1:]),
        _cuda_getCurrentRawStream=lambda index: _current_stream(index)[0],  # The optimizers import it, through dynamo.
        _cuda_setStream=lambda **identity: torch._C._accelerator_setStream(Stream(**identity)),
    )


def _current_stream(index: int) -> tuple[int, int, int]:
    stream = torch._C._accelerator_getStream(index)
    return stream.stream_id, stream.device_index, stream.device_type
