"""What native libraries are called, how they are loaded, and their switches."""

import ctypes
import os
import platform
import struct
import sys
import sysconfig
from pathlib import Path

SYSTEM, _FILE_NAME = {"win32": ("win", "{}.dll"), "darwin": ("osx", "lib{}.dylib")}.get(
    sys.platform, ("linux", "lib{}.so")
)
# An x64 Python may be emulated on Arm, and one for macOS may hold both kinds of code.
_MACHINE = sysconfig.get_platform() if sys.platform == "win32" else platform.machine()
RUNTIME_IDENTIFIER = f"{SYSTEM}-{'arm64' if _MACHINE.endswith(('arm64', 'aarch64')) else 'x64'}"
CUDA_BUNDLE = "TorchSharp-cuda-windows" if SYSTEM == "win" else "TorchSharp-cuda-linux"
SKIA_PACKAGE = "SkiaSharp.NativeAssets." + {"win": "Win32", "osx": "macOS"}.get(SYSTEM, "Linux.NoDependencies")

# With GCC 13, merely including <iostream> asks for this version, for one symbol that is never called.
_IOSTREAM_MARK = b"_ZSt21ios_base_library_initv"
_MARK_VERSION = b"GLIBCXX_3.4.32"

_SECTION = struct.Struct("<4xI16xQQII16x")  # Type, offset, size, link and info of an Elf64_Shdr.
_NEEDED_FILE = struct.Struct("<2xH4xII")  # Count, first version and next file of an Elf64_Verneed.
_NEEDED_VERSION = struct.Struct("<4xHHII")  # Flags, index, name and next version of an Elf64_Vernaux.
_DYNSYM, _VERNEED, _VERSYM = 11, 0x6FFFFFFE, 0x6FFFFFFF
_SYMBOL_BYTES = 24
_WEAK = 2
_CLOSE_ON_EXEC = 1


def file_name(library: str) -> str:
    return _FILE_NAME.format(library)


def searching_beside(library: Path) -> dict[str, str]:
    """Variables for a process that will load it. conda's needs the libstdc++ beside it, and .NET loads one first."""
    folder, name = library.resolve().parent, "LD_LIBRARY_PATH"
    if not (folder / "libstdc++.so.6").exists():
        return {}
    return {name: os.pathsep.join(filter(None, [os.environ.get(name), str(folder)]))}


def zero_new_tensors(is_wanted: bool) -> None:
    """Have the loaded libtorch fill what it allocates on the CPU with zeros, or stop it."""
    name, flag = file_name("c10"), "FLAGS_caffe2_cpu_allocator_do_zero_fill"
    loaded = ctypes.CDLL(f"@rpath/{name}" if sys.platform == "darwin" else name)
    ctypes.c_bool.in_dll(loaded, f"?{flag}@@3_NA" if sys.platform == "win32" else flag).value = is_wanted


def load_torchsharp(path: Path) -> Path:
    """Load TorchSharp's native library, and return the path by which .NET gets the same one.

    The released library asks for a libstdc++ that Ubuntu 22.04 and Debian 12 lack, though it uses nothing new in it.
    There, a copy in memory is loaded, in which that one demand is optional. Its code is the same.
    """
    try:
        ctypes.CDLL(str(path))
    except OSError as error:
        if _MARK_VERSION.decode() not in str(error) or (image := _without_iostream_mark(path.read_bytes())) is None:
            raise
        # conda's Python has no os.memfd_create.
        descriptor = ctypes.CDLL(None).memfd_create(os.fsencode(path.name), _CLOSE_ON_EXEC)
        path = Path(f"/proc/self/fd/{descriptor}")
        path.write_bytes(image)
        ctypes.CDLL(str(path))
    return path


def loadable_torchsharp(path: Path, folder: Path) -> Path:
    """The same for another process, whose libstdc++ is not known. The copy goes in the folder."""
    if (image := _without_iostream_mark(path.read_bytes())) is None:
        return path
    (folder / path.name).write_bytes(image)
    return folder / path.name


def _without_iostream_mark(original: bytes) -> bytearray | None:
    """None if the library needs more from that version than the mark."""
    if not original.startswith(b"\x7fELF"):
        return None
    (table,), (count,) = struct.unpack_from("<Q", original, 0x28), struct.unpack_from("<H", original, 0x3C)
    sections = list(_SECTION.iter_unpack(original[table : table + count * _SECTION.size]))
    by_type = {kind: rest for kind, *rest in sections}
    if not {_DYNSYM, _VERNEED, _VERSYM} <= by_type.keys():
        return None
    file_at, _, strings, file_count = by_type[_VERNEED]

    def text(offset: int) -> bytes:
        start = sections[strings][1] + offset
        return original[start : original.index(b"\0", start)]

    def symbols_of(version: int) -> set[bytes]:
        start, size, _, _ = by_type[_VERSYM]
        return {
            text(struct.unpack_from("<I", original, by_type[_DYNSYM][0] + number * _SYMBOL_BYTES)[0])
            for number, (index,) in enumerate(struct.iter_unpack("<H", original[start : start + size]))
            if index == version
        }

    for _ in range(file_count):
        version_count, first, next_file = _NEEDED_FILE.unpack_from(original, file_at)
        at = file_at + first
        for _ in range(version_count):
            flags, index, name, next_version = _NEEDED_VERSION.unpack_from(original, at)
            if text(name) == _MARK_VERSION and symbols_of(index) == {_IOSTREAM_MARK}:
                image = bytearray(original)
                struct.pack_into("<H", image, at + 4, flags | _WEAK)
                return image
            at += next_version
        file_at += next_file
    return None
