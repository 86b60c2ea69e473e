/* counted.exe N [child|terminate|late]: exactly N calls of each of five APIs, to check the API counts.
   It prints nothing, as that would be one more WriteFile. Exit status 1 means that a call failed. */
#include <windows.h>
#include <stdio.h>
#include <stdlib.h>

#define SYSTEM_PREFERRED_RNG 2

typedef LONG(WINAPI *GenRandom)(void *algorithm, BYTE *bytes, ULONG size, ULONG flags);

static BOOL make_calls(unsigned long calls) {
    WCHAR temp[MAX_PATH + 1], path[MAX_PATH + 40];
    if (!GetTempPathW(ARRAYSIZE(temp), temp)) return FALSE;
    /* GetTempFileNameW would call CreateFileW. */
    _snwprintf(path, ARRAYSIZE(path), L"%lscounted-%lu.tmp", temp, GetCurrentProcessId());
    while (calls--) {
        DWORD written;
        HKEY key;
        HANDLE file = CreateFileW(path, GENERIC_WRITE, 0, NULL, CREATE_NEW, FILE_ATTRIBUTE_TEMPORARY, NULL);
        if (file == INVALID_HANDLE_VALUE || !WriteFile(file, "counted\n", 8, &written, NULL)) return FALSE;
        if (!CloseHandle(file) || !DeleteFileW(path)) return FALSE;
        if (RegOpenKeyExW(HKEY_CURRENT_USER, L"Software", 0, KEY_READ, &key) || RegCloseKey(key)) return FALSE;
        void *page = VirtualAlloc(NULL, 4096, MEM_COMMIT | MEM_RESERVE, PAGE_READWRITE);
        if (!page || !VirtualFree(page, 0, MEM_RELEASE)) return FALSE;
    }
    return TRUE;
}

static BOOL make_late_calls(unsigned long calls) {
    BYTE bytes[16];
    HMODULE library = LoadLibraryW(L"bcrypt.dll");
    GenRandom generate = library ? (GenRandom)(void *)GetProcAddress(library, "BCryptGenRandom") : NULL;
    if (!generate) return FALSE;
    while (calls--)
        if (generate(NULL, bytes, sizeof bytes, SYSTEM_PREFERRED_RNG)) return FALSE;
    return TRUE;
}

static BOOL run_child(unsigned long calls) {
    WCHAR program[1024], command[40];
    STARTUPINFOW startup = {.cb = sizeof startup};
    PROCESS_INFORMATION child;
    DWORD status;
    _snwprintf(command, ARRAYSIZE(command), L"counted.exe %lu", calls);
    return GetModuleFileNameW(NULL, program, ARRAYSIZE(program)) &&
           CreateProcessW(program, command, NULL, NULL, FALSE, 0, NULL, NULL, &startup, &child) &&
           WaitForSingleObject(child.hProcess, INFINITE) == WAIT_OBJECT_0 &&
           GetExitCodeProcess(child.hProcess, &status) && status == 0;
}

__attribute__((externally_visible)) int wmain(int count, WCHAR **arguments) {
    WCHAR *end;
    if (count < 2 || count > 3 || *arguments[1] < L'0' || *arguments[1] > L'9') return 2;
    unsigned long calls = wcstoul(arguments[1], &end, 10);
    if (*end) return 2;
    if (count == 2) return !make_calls(calls);
    if (!wcscmp(arguments[2], L"child")) return !run_child(calls);
    if (!wcscmp(arguments[2], L"late")) return !(make_calls(calls) && make_late_calls(calls));
    if (!wcscmp(arguments[2], L"terminate")) TerminateProcess(GetCurrentProcess(), !make_calls(calls));
    return 2;
}
