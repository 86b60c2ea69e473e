"""Zip archives: plain, ZipCrypto and AES."""

import shutil
import stat
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from pyzipper import zipfile, zipfile_aes

from orchestrator.intake.archive import WRONG_PASSWORD, Member, cause


class _CompiledZipCrypto(zipfile.CRCZipDecrypter):
    """pyzipper's own cipher is pure Python, and would take minutes over a large sample."""

    def __init__(self, zinfo: Any, pwd: bytes, encryption_header: bytes) -> None:
        from stream_unzip._zipcrypto import zipcrypto_decryptor

        self.decrypt = zipcrypto_decryptor(pwd)
        super().__init__(zinfo, pwd, encryption_header)


class _MemberFile(zipfile_aes.AESZipExtFile):
    def setup_crczipdecrypter(self) -> type:
        super().setup_crczipdecrypter()
        return _CompiledZipCrypto


class _ZipFile(zipfile_aes.AESZipFile):
    zipextfile_cls = _MemberFile


def _name(info: Any) -> str:
    if not info.is_utf_filename:
        with suppress(UnicodeError):  # macOS and Info-ZIP write UTF-8 without saying so.
            return info.filename.encode("cp437").decode()
    return info.filename


class ZipArchive:
    def __init__(self, file: IO[bytes], passwords: list[str]) -> None:
        self._zip = _ZipFile(file)
        self._passwords = [password.encode(errors="surrogateescape") for password in passwords]
        self._infos = [info for info in self._zip.infolist() if not info.filename.endswith(("/", "\\"))]
        self.members = [
            Member(_name(info), info.file_size, stat.S_ISLNK(info.external_attr >> 16))
            for info in self._infos
        ]

    def extract(self, targets: dict[int, Path]) -> dict[int, str]:
        causes = {index: self._extract(self._infos[index], target) for index, target in targets.items()}
        return {index: failure for index, failure in causes.items() if failure}

    def _extract(self, info: Any, target: Path) -> str | None:
        # One wrong password in 256 passes ZipCrypto's check, so only a whole member proves it right.
        for password in self._passwords:
            try:
                with self._zip.open(info, pwd=password) as source, target.open("wb") as sink:
                    shutil.copyfileobj(source, sink)
                    if sink.tell() != info.file_size:
                        raise EOFError("a member is shorter than stated")
                return None
            except Exception as error:
                if (failure := cause(error, info.is_encrypted)) != WRONG_PASSWORD:
                    return failure
        return WRONG_PASSWORD
