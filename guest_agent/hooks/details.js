// Notes what a few calls were given: command lines, paths, keys and addresses. Each is noted once.

const MAX_NOTES_OF_A_KIND = 20000;
const MAX_TEXT = 4096;
const noted = new Map();
const scratch = Memory.alloc(4 * MAX_TEXT);

function system(module, name, result, args) {
  const abi = Process.pointerSize === 4 ? 'stdcall' : 'win64';
  // 'exclusive' keeps other threads out of the script meanwhile, and so out of `scratch`.
  return new NativeFunction(Process.getModuleByName(module).getExportByName(name), result, args, { abi, scheduling: 'exclusive' });
}

const finalPath = system('kernel32.dll', 'GetFinalPathNameByHandleW', 'uint', ['pointer', 'pointer', 'uint', 'uint']);
const processId = system('kernel32.dll', 'GetProcessId', 'uint', ['pointer']);
const threadOwner = system('kernel32.dll', 'GetProcessIdOfThread', 'uint', ['pointer']);
const queryKey = system('ntdll.dll', 'NtQueryKey', 'int', ['pointer', 'int', 'pointer', 'uint', 'pointer']);

function note(kind, text) {
  if (!text) return;
  const seen = noted.get(kind) ?? noted.set(kind, new Set()).get(kind);
  if (seen.has(text) || seen.size >= MAX_NOTES_OF_A_KIND) return;
  seen.add(text);
  journal('used', kind, text.slice(0, MAX_TEXT));
}

function noteDetails(name, args) {
  try {
    if (!exiting.readU32()) details[name](args);
  } catch {
    // A bad pointer is the sample's own affair: the call itself will fail on it.
  }
}

const wide = text => text.readUtf16String();
const ansi = text => text.readAnsiString();
const counted = string => (string.readU16() ? string.add(Process.pointerSize).readPointer().readUtf16String(string.readU16() / 2) : '');
// Drops the prefix from a file's path, but not from a device's, such as \??\PhysicalDrive0 or \??\C:
const plain = path => path.replace(/^\\[\\?]\?\\(?=[A-Za-z]:\\)/, '');
const pathOf = handle => (finalPath(handle, scratch, MAX_TEXT, 0) ? plain(wide(scratch)) : '');
const under = (root, name) => (root.isNull() ? plain(name) : `${pathOf(root)}\\${name}`);

function keyOf(handle) {
  if (queryKey(handle, 3, scratch.add(8), 2 * MAX_TEXT, scratch) !== 0) return '';
  return scratch.add(12).readUtf16String(scratch.add(8).readU32() / 2)
    .replace(/^\\REGISTRY\\MACHINE/i, 'HKEY_LOCAL_MACHINE')
    .replace(/^\\REGISTRY\\USER\\S-1-5-21-[-\d]+(?=\\|$)/i, 'HKEY_CURRENT_USER')
    .replace(/^\\REGISTRY\\USER/i, 'HKEY_USERS');
}

function opened(access, attributes, options) {
  const WRITING = 0x2 | 0x4 | 0x40000000 | 0x10000000, DELETE_ON_CLOSE = 0x1000, FOLDER = 0x1;
  const kind = options & DELETE_ON_CLOSE ? 'files_deleted' : access & WRITING && !(options & FOLDER) ? 'files_written' : null;
  if (kind === null) return;
  const field = index => attributes.add(index * Process.pointerSize).readPointer();
  note(kind, under(field(1), counted(field(2))));
}

function listed(pattern) {
  const [, folder] = /^(.*?)\\?[^\\]*\*[^\\]*$/.exec(plain(pattern)) ?? [];
  if (folder !== undefined) note('folders_listed', folder || '.');
}

function fileChanged(args) {
  const RENAME = [10, 65], DISPOSITION = [13, 64];
  const what = args[4].toInt32(), info = args[2], word = Process.pointerSize;
  if (DISPOSITION.includes(what) && info.readU8() & 1) note('files_deleted', pathOf(args[0]));
  if (!RENAME.includes(what)) return;
  const target = info.add(2 * word + 4).readUtf16String(info.add(2 * word).readU32() / 2);
  note('files_renamed', `${pathOf(args[0])}\n${under(info.add(word).readPointer(), target)}`);
}

function addressed(address) {
  const bytes = (offset, count) => [...new Uint8Array(address.add(offset).readByteArray(count))];
  const family = address.readU16();
  if (family === 2) note('hosts', bytes(4, 4).join('.'));
  if (family === 23) note('hosts', bytes(8, 16).map(byte => byte.toString(16).padStart(2, '0')).join('').match(/.{4}/g).join(':'));
}

function injected(call, pid) {
  if (pid !== 0 && pid !== Process.id) note('injected', `${call} in process ${pid}`);
}

// The classes through which a program has WMI or the task scheduler act for it.
const BROKERS = { 0x4590f811: 'WMI', 0x76a64158: 'WMI', 0x172bddf8: 'WMI', 0x0f87369f: 'Task Scheduler', 0x148bd52a: 'Task Scheduler' };

const details = {
  NtCreateFile: args => opened(args[1].toUInt32(), args[2], args[8].toUInt32()),
  NtOpenFile: args => opened(args[1].toUInt32(), args[2], args[5].toUInt32()),
  NtSetInformationFile: fileChanged,
  FindFirstFileExW: args => listed(wide(args[0])),
  NtSetValueKey: args => note('registry_written', `${keyOf(args[0])}\\${counted(args[1])}`),
  NtDeleteValueKey: args => note('registry_written', `${keyOf(args[0])}\\${counted(args[1])}`),
  NtDeleteKey: args => note('registry_written', keyOf(args[0])),
  NtCreateThreadEx: args => injected('NtCreateThreadEx', processId(args[3])),
  NtQueueApcThread: args => injected('NtQueueApcThread', threadOwner(args[0])),
  NtSetContextThread: args => injected('NtSetContextThread', threadOwner(args[0])),
  VirtualAllocEx: args => args[4].toUInt32() & 0xf0 && injected('VirtualAllocEx', processId(args[0])),
  CoCreateInstance: args => note('brokers', BROKERS[args[0].readU32()]),
  connect: args => addressed(args[1]),
  WSAConnect: args => addressed(args[1]),
  sendto: args => addressed(args[4]),
  getaddrinfo: args => note('hosts', ansi(args[0])),
  gethostbyname: args => note('hosts', ansi(args[0])),
  GetAddrInfoW: args => note('hosts', wide(args[0])),
  WinHttpConnect: args => note('hosts', wide(args[1])),
  WinExec: args => note('commands', ansi(args[0])),
};

for (const [width, text] of [['A', ansi], ['W', wide]]) {
  Object.assign(details, {
    [`CreateProcess${width}`]: args => note('commands', text(args[1]) ?? text(args[0])),
    [`ShellExecute${width}`]: args => note('commands', `${text(args[2])} ${text(args[3]) ?? ''}`.trim()),
    [`CreateService${width}`]: args => note('services', text(args[1])),
    [`DnsQuery_${width}`]: args => note('hosts', text(args[0])),
    [`InternetConnect${width}`]: args => note('hosts', text(args[1])),
    [`InternetOpenUrl${width}`]: args => note('urls', text(args[1])),
    [`URLDownloadToFile${width}`]: args => note('urls', text(args[1])),
  });
}
