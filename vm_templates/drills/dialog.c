/* Asks a question and prints the answer, to check that the simulated user deals with dialogs. */
#include <windows.h>
#include <string.h>

__attribute__((externally_visible)) int wmain(void) {
    DWORD written;
    int answer = MessageBoxW(NULL, L"Do you want to continue?", L"Setup", MB_YESNO | MB_ICONQUESTION);
    if (!answer) return 1;
    const char *line = answer == IDYES ? "answered yes\n" : "answered no\n";
    WriteFile(GetStdHandle(STD_OUTPUT_HANDLE), line, (DWORD)strlen(line), &written, NULL);
    return 0;
}
