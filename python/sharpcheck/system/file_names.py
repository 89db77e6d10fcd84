"""How absolute names are spelled, for code that stands in for `os`."""

# ruff: noqa: PTH100, PTH115, PTH206
import os
import sys
from urllib.parse import quote, unquote

_MACOS_LONGEST_PATH = 1024


def split(path: str) -> tuple[str, list[str]]:
    """The root of an absolute path, and the names that follow, among which may be `..`."""
    if sys.platform == "win32":
        drive, rest = os.path.splitdrive(os.path.abspath(path.removeprefix("\\\\?\\")))
        return drive + os.sep * bool(rest), rest.split(os.sep)[1:]
    return os.sep, path.split(os.sep)


def is_special(name: str) -> bool:
    """Whether it is among those of devices and of the kernel."""
    return name.startswith(("/dev/", "/proc/", "/sys/", "\\\\.\\")) and not name.startswith("/dev/shm")


def moved_under(folder: str, name: str) -> str:
    """Its place in a folder that stands for all disks."""
    drive, rest = os.path.splitdrive(name)
    return folder + (drive and os.sep + quote(drive, safe="")) + rest


def moved_back(folder: str, path: str) -> str:
    """The reverse. A path outside the folder stays as it is."""
    if not f"{path}{os.sep}".startswith(folder + os.sep):
        return path
    rest = path.removeprefix(folder)
    if sys.platform == "win32":
        drive, _, rest = rest.removeprefix(os.sep).partition(os.sep)
        return unquote(drive) + os.sep + rest
    return rest or os.sep


def of_descriptor(descriptor: int) -> str:
    if sys.platform == "darwin":
        import fcntl

        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(_MACOS_LONGEST_PATH)).rstrip(b"\0"))
    return os.readlink(f"/proc/self/fd/{descriptor}")


def copy_only_through_open() -> None:
    """On Windows, `shutil.copy2` would have the system write the file."""
    if sys.platform == "win32":
        import _winapi

        vars(_winapi).pop("CopyFile2", None)
