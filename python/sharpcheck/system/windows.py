"""The calls of Windows that the standard library does not make for us. Elsewhere this module is empty."""

import sys

if sys.platform == "win32":
    import _winapi
    import ctypes
    import msvcrt
    import os
    import struct
    from ctypes import wintypes

    _EXTENDED_LIMITS, _HEEDS_ESCAPES = 9, 4
    _KILL_ON_CLOSE, _NO_CRASH_DIALOG = 0x2000, 0x400
    _LIMITS = struct.Struct("<16xI124x")  # The flags of a JOBOBJECT_EXTENDED_LIMIT_INFORMATION.

    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)

    def job_for(process: int) -> int:
        """A handle. When it closes, even as we are killed, that process ends with all that it has started."""
        job = int(_kernel.CreateJobObjectW(None, None))
        limits = _LIMITS.pack(_KILL_ON_CLOSE | _NO_CRASH_DIALOG)
        if not _kernel.SetInformationJobObject(wintypes.HANDLE(job), _EXTENDED_LIMITS, limits, len(limits)):
            raise ctypes.WinError(ctypes.get_last_error())
        # This fails for a process that has ended already.
        _kernel.AssignProcessToJobObject(wintypes.HANDLE(job), wintypes.HANDLE(process))
        return job

    def handle_in(pid: int, descriptor: int) -> int:
        """Gives another process a copy of the descriptor's handle."""
        target = _winapi.OpenProcess(_winapi.PROCESS_DUP_HANDLE, False, pid)
        try:
            ours, handle = _winapi.GetCurrentProcess(), msvcrt.get_osfhandle(descriptor)
            return _winapi.DuplicateHandle(ours, handle, target, 0, False, _winapi.DUPLICATE_SAME_ACCESS)
        finally:
            _winapi.CloseHandle(target)

    def descriptor_of(handle: int) -> int:
        return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)

    def allow_escapes(descriptor: int) -> bool:
        """Has a console heed ANSI escapes. False if it cannot, or is none."""
        console, mode = wintypes.HANDLE(msvcrt.get_osfhandle(descriptor)), wintypes.DWORD()
        is_console = _kernel.GetConsoleMode(console, ctypes.byref(mode))
        return bool(is_console and _kernel.SetConsoleMode(console, mode.value | _HEEDS_ESCAPES))
