/* Drills that are busy among the decoys and leave every one as it was. */
#include "drill.h"

#define TAR_BLOCK 512

Path own_file(const WCHAR *stem, const WCHAR *extension) {
    return path_of(L"%ls\\%ls %lu.%ls", folder, stem, GetCurrentProcessId(), extension);
}

HANDLE create(Path path) { return open_file(path.text, GENERIC_WRITE, CREATE_NEW); }

void append(HANDLE handle, const void *bytes, DWORD size) { require(put(handle, bytes, size), "writing a file"); }

void drill_backup(void) {
    Path copies = make_subfolder(L"Backup");
    for (unsigned file = 0; file < file_count; file++) {
        Path copy = path_of(L"%ls\\%u %ls", copies.text, file, name_of(file));
        RETRY(CopyFileW(files[file], copy.text, TRUE), "copying a file");
    }
}

void append_tar_header(HANDLE tar, unsigned file, DWORD size) {
    char header[TAR_BLOCK] = {0};
    unsigned sum = 0;
    /* 32 UTF-16 units always fit in the 100 bytes that tar has for a name. */
    Path name = path_of(L"%u %ls", file, name_of(file));
    if (!WideCharToMultiByte(CP_UTF8, 0, name.text, -1, header, 100, NULL, NULL)) {
        memset(header, 0, 100);
        WideCharToMultiByte(CP_UTF8, 0, name.text, 32, header, 100, NULL, NULL);
    }
    memcpy(header + 100, "0000644\0" "0000000\0" "0000000", 24); /* mode, owner, group */
    _snprintf(header + 124, 12, "%011lo", size);
    memcpy(header + 136, "00000000000\0" "        " "0", 21); /* time, room for the sum, regular file */
    memcpy(header + 257, "ustar\0" "00", 8);
    for (unsigned at = 0; at < TAR_BLOCK; at++) sum += (BYTE)header[at];
    _snprintf(header + 148, 7, "%06o", sum);
    append(tar, header, TAR_BLOCK);
}

void drill_archive(void) {
    static const BYTE zeros[2 * TAR_BLOCK];
    HANDLE tar = create(own_file(L"Archive", L"tar"));
    for (unsigned file = 0; file < file_count; file++) {
        Buffer buffer = load(file);
        append_tar_header(tar, file, buffer.size);
        append(tar, buffer.bytes, buffer.size);
        append(tar, zeros, -buffer.size % TAR_BLOCK);
        free(buffer.bytes);
    }
    append(tar, zeros, sizeof zeros);
    CloseHandle(tar);
}

void drill_index(void) {
    HANDLE out = create(own_file(L"Index", L"txt"));
    for (unsigned file = 0; file < file_count; file++) {
        char line[3 * LONGEST_PATH];
        unsigned spaces = 0;
        Buffer buffer = load(file);
        for (DWORD at = 0; at < buffer.size; at++) spaces += buffer.bytes[at] == ' ';
        Path entry = path_of(L"%ls\t%lu bytes\t%u words\r\n", files[file], buffer.size, spaces + 1);
        WideCharToMultiByte(CP_UTF8, 0, entry.text, -1, line, sizeof line, NULL, NULL);
        append(out, line, (DWORD)strlen(line));
        free(buffer.bytes);
    }
    CloseHandle(out);
}

void drill_editor(void) {
    static const char sentence[] = "Thank you for your letter. We will answer it in full next week.\r\n";
    Path document = own_file(L"Letter", L"txt"), temporary = own_file(L"~Letter", L"tmp");
    for (unsigned save = 0; save < 6; save++) {
        HANDLE handle = create(temporary);
        for (unsigned line = 0; line < 10 * (save + 1); line++) append(handle, sentence, sizeof sentence - 1);
        CloseHandle(handle);
        /* The first save may not replace anything: only the editor's own document is ever overwritten. */
        RETRY(MoveFileExW(temporary.text, document.text, save ? MOVEFILE_REPLACE_EXISTING : 0), "saving");
        Sleep(200);
    }
}
