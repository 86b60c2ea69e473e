"""`set_clock.py EPOCH`. It runs before every launch, so it imports next to nothing."""

import ctypes
import sys

_SINCE_1601 = 11_644_473_600

if __name__ == "__main__":
    windows = vars(ctypes)  # these names exist only on Windows
    kernel = windows["WinDLL"]("kernel32", use_last_error=True)
    ticks, parts = ctypes.c_uint64(int((float(sys.argv[1]) + _SINCE_1601) * 1e7)), (ctypes.c_uint16 * 8)()
    if not (kernel.FileTimeToSystemTime(ctypes.byref(ticks), parts) and kernel.SetSystemTime(parts)):
        raise windows["WinError"](windows["get_last_error"]())
