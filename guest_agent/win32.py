"""The Windows calls that the agent makes, with their signatures."""

import ctypes
from ctypes import c_int, c_size_t, c_void_p
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR, UINT
from typing import Any

_windows: Any = ctypes  # these names exist only on Windows


def _bind(library: str, name: str, result: Any, *arguments: Any) -> Any:
    return _windows.WINFUNCTYPE(result, *arguments, use_last_error=True)((name, _windows.WinDLL(library)))


def checked(result: int) -> int:
    if not result:
        raise _windows.WinError(_windows.get_last_error())
    return result


POINTER = c_void_p
WindowVisitor = _windows.WINFUNCTYPE(BOOL, HANDLE, c_size_t)

AssignProcessToJobObject = _bind("kernel32", "AssignProcessToJobObject", BOOL, HANDLE, HANDLE)
CloseHandle = _bind("kernel32", "CloseHandle", BOOL, HANDLE)
CreateFileW = _bind(
    "kernel32", "CreateFileW", ctypes.c_ssize_t, LPCWSTR, DWORD, DWORD, POINTER, DWORD, DWORD, HANDLE
)
CreateIoCompletionPort = _bind("kernel32", "CreateIoCompletionPort", HANDLE, HANDLE, HANDLE, c_size_t, DWORD)
CreateJobObjectW = _bind("kernel32", "CreateJobObjectW", HANDLE, POINTER, LPCWSTR)
EnumProcesses = _bind("kernel32", "K32EnumProcesses", BOOL, POINTER, DWORD, POINTER)
GetFileAttributesExW = _bind("kernel32", "GetFileAttributesExW", BOOL, LPCWSTR, c_int, POINTER)
GetExitCodeProcess = _bind("kernel32", "GetExitCodeProcess", BOOL, HANDLE, POINTER)
GetQueuedCompletionStatus = _bind(
    "kernel32", "GetQueuedCompletionStatus", BOOL, HANDLE, POINTER, POINTER, POINTER, DWORD
)
IsProcessInJob = _bind("kernel32", "IsProcessInJob", BOOL, HANDLE, HANDLE, POINTER)
LoadLibraryExW = _bind("kernel32", "LoadLibraryExW", HANDLE, LPCWSTR, HANDLE, DWORD)
OpenProcess = _bind("kernel32", "OpenProcess", HANDLE, DWORD, BOOL, DWORD)
QueryFullProcessImageNameW = _bind(
    "kernel32", "QueryFullProcessImageNameW", BOOL, HANDLE, DWORD, POINTER, POINTER
)
ReadFile = _bind("kernel32", "ReadFile", BOOL, HANDLE, POINTER, DWORD, POINTER, POINTER)
ReadProcessMemory = _bind("kernel32", "ReadProcessMemory", BOOL, HANDLE, POINTER, POINTER, c_size_t, POINTER)
SetErrorMode = _bind("kernel32", "SetErrorMode", UINT, UINT)
SetInformationJobObject = _bind("kernel32", "SetInformationJobObject", BOOL, HANDLE, c_int, POINTER, DWORD)
Sleep = _bind("kernel32", "Sleep", None, DWORD)
TerminateJobObject = _bind("kernel32", "TerminateJobObject", BOOL, HANDLE, UINT)
WaitForSingleObject = _bind("kernel32", "WaitForSingleObject", DWORD, HANDLE, DWORD)

NtQueryInformationFile = _bind(
    "ntdll", "NtQueryInformationFile", c_int, HANDLE, POINTER, POINTER, DWORD, c_int
)
NtQueryInformationProcess = _bind(
    "ntdll", "NtQueryInformationProcess", c_int, HANDLE, c_int, POINTER, DWORD, POINTER
)
NtResumeProcess = _bind("ntdll", "NtResumeProcess", c_int, HANDLE)

EnumChildWindows = _bind("user32", "EnumChildWindows", BOOL, HANDLE, WindowVisitor, c_size_t)
GetClassNameW = _bind("user32", "GetClassNameW", c_int, HANDLE, POINTER, c_int)
GetSystemMetrics = _bind("user32", "GetSystemMetrics", c_int, c_int)
InternalGetWindowText = _bind("user32", "InternalGetWindowText", c_int, HANDLE, POINTER, c_int)
IsWindowEnabled = _bind("user32", "IsWindowEnabled", BOOL, HANDLE)
IsWindowVisible = _bind("user32", "IsWindowVisible", BOOL, HANDLE)
EnumWindows = _bind("user32", "EnumWindows", BOOL, WindowVisitor, c_size_t)
PostMessageW = _bind("user32", "PostMessageW", BOOL, HANDLE, UINT, c_size_t, c_size_t)
SetCursorPos = _bind("user32", "SetCursorPos", BOOL, c_int, c_int)
SetForegroundWindow = _bind("user32", "SetForegroundWindow", BOOL, HANDLE)
