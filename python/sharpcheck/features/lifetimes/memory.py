"""Each device's memory over the run."""

from sharpcheck.features.lifetimes import wording
from sharpcheck.model.lifetimes import Course, DeviceMemory, Ledger, MemoryPoint


def of_devices(ledger: Ledger, rank: int | None) -> tuple[DeviceMemory, ...]:
    courses = sorted(ledger.courses, key=lambda each: (len(each.device), each.device))
    return tuple(
        DeviceMemory(
            each.device,
            max(point.torchsharp for point in points),
            max(point.pytorch for point in points),
            wording.largest_lines(each.at_peak),
            points,
            rank,
        )
        for each in courses
        if (points := _points(each, ledger.steps))
    )


def _points(course: Course, steps: tuple[int, ...]) -> tuple[MemoryPoint, ...]:
    """One for each stretch, or for each step where those are longer. What follows the last step counts to it."""
    last, points = max(steps, default=0), dict[int, MemoryPoint]()
    for at, (done, held, needed) in enumerate(zip(steps, course.held, course.needed, strict=False)):
        step = min(done + 1, last) if last > 1 else None
        known = points.get(step or at, MemoryPoint(step, 0, 0))
        points[step or at] = MemoryPoint(step, max(known.torchsharp, held), max(known.pytorch, min(needed, held)))
    return tuple(points.values())
