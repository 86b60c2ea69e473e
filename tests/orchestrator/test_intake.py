import io
import os
import random
import shutil
import subprocess
import zipfile
from dataclasses import replace
from pathlib import PureWindowsPath

import py7zr
import pytest
import pyzipper
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.intake.candidate import Candidate, Limits
from orchestrator.intake.collect import collect
from orchestrator.intake.program import windows_names
from orchestrator.intake.unpack import unpack

ODD_NAMES = ["勒索.exe", "photo\u202egpj.exe", "a|b.exe", "CON", "n" * 300 + ".exe", "=1+1", "two\nlines"]


def zipped(files, password=None):
    buffer = io.BytesIO()
    encryption = pyzipper.WZ_AES if password else None
    with pyzipper.AESZipFile(buffer, "w", pyzipper.ZIP_DEFLATED, encryption=encryption) as archive:
        archive.setpassword(password and password.encode())
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def sevenzipped(files, password=None, **how):
    buffer = io.BytesIO()
    with py7zr.SevenZipFile(buffer, "w", password=password, **how) as archive:
        for index, (name, data) in enumerate(files.items()):
            archive.writestr(data, str(index))
            archive.header.files_info.files[index]["filename"] = name
    return buffer.getvalue()


@pytest.fixture
def put(tmp_path):
    def put(name, data=b"MZ"):
        path = tmp_path / "in" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return path

    return put


@pytest.fixture
def take(tmp_path):
    """Accepted samples by name, with their bytes in place of their path, and reasons by name."""

    def take(*paths, **how):
        scratch = tmp_path / "scratch"
        scratch.mkdir(exist_ok=True)
        accepted, rejected = {}, {}
        for item in collect(paths, scratch=scratch, **how):
            if isinstance(item, Candidate):
                accepted[item.name] = replace(item, path=item.path.read_bytes())
            else:
                rejected[item.name] = item.reason.replace(str(tmp_path), "")
        assert list(scratch.iterdir()) == []
        return accepted, rejected

    return take


def contents(accepted):
    return {name: item.path for name, item in accepted.items()}


def test_a_folder_gives_its_files_and_a_reason_for_everything_else(put, take, tmp_path):
    folder = put("a.exe").parent
    put("deep/er/b.exe")
    put(os.fsdecode(b"bad\xff.exe"))
    put("nothing.exe", b"")
    os.mkfifo(folder / "pipe")
    (folder / "loop").symlink_to(folder)
    (tmp_path / "secret").write_text("key")
    (folder / "leak").symlink_to(tmp_path / "secret")
    (tmp_path / "bare").mkdir()
    accepted, rejected = take(folder, folder / "gone", tmp_path / "bare", folder / ("n" * 300))
    assert list(accepted) == ["a.exe", "bad?.exe", "b.exe"]
    causes = {"nothing.exe": "empty", "pipe": "not a regular", "loop": "link", "leak": "link"}
    causes |= {"gone": "not exist", "bare": "empty", "n" * 300: "too long"}
    assert rejected.keys() == causes.keys()
    assert all(cause in rejected[name] for name, cause in causes.items())
    assert contents(take(folder / "leak")[0]) == {"leak": b"key"}


@pytest.mark.parametrize("packed", [zipped, sevenzipped])
def test_any_member_name_works_and_none_is_a_host_path(put, take, tmp_path, packed):
    names = [*ODD_NAMES, "../../escaped", f"{tmp_path}/absolute", "..\\..\\back"]
    accepted, rejected = take(put("no-extension", packed({name: name.encode() for name in names})))
    assert rejected == {}
    assert contents(accepted) == {PureWindowsPath(name).name: name.encode() for name in names}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "scratch"]


def test_nested_archives_open_with_infected_or_a_given_password(put, take):
    inner = {
        "aes.zip": zipped({"a": b"1"}, "infected"),
        "hidden.7z": sevenzipped({"b": b"2"}, "sésame", header_encryption=True),
        "open.7z": sevenzipped({"c.zip": zipped({"c": b"3"})}, "infected"),
        "locked.zip": zipped({"d": b"4", "e": b"5"}, "other"),
        "locked.7z": sevenzipped({"f": b"6"}, "other"),
        "cut.zip": zipped({"g": b"7"})[:30],
        "cut.7z": sevenzipped({"h": b"8"})[:40],
        "blank": b"",
        "__MACOSX/._aes.zip": b"shadow",
    }
    accepted, rejected = take(put("all.zip", zipped(inner)), passwords=["sésame"])
    assert contents(accepted) == {"a": b"1", "b": b"2", "c": b"3"}
    causes = {"locked.zip": "password", "locked.7z": "password", "cut.zip": "damaged archive"}
    causes |= {"cut.7z": "damaged archive", "blank": "all.zip > blank: is empty"}
    assert rejected.keys() == causes.keys()
    assert all(cause in rejected[name] for name, cause in causes.items())


@pytest.mark.skipif(not shutil.which("zip"), reason="needs Info-ZIP to write ZipCrypto")
def test_zipcrypto_outlasts_wrong_passwords_that_pass_its_check(put, take):
    data = random.Random(0).randbytes(2000)
    folder = put("样本.exe", data).parent
    (folder / "link").symlink_to("样本.exe")
    subprocess.run(["zip", "-qy", "-P", "infected", "a.zip", "样本.exe", "link"], cwd=folder, check=True)
    accepted, rejected = take(folder / "a.zip", passwords=[str(n) for n in range(3000)])
    assert contents(accepted) == {"样本.exe": data}
    assert "is a link" in rejected["link"]


def test_documents_jars_and_self_extractors_are_samples(put, take):
    samples = {
        "a.docx": zipped({"[Content_Types].xml": b"<", "word/document.xml": b"<"}),
        "b.odt": zipped({"mimetype": b"a", "META-INF/manifest.xml": b"<"}),
        "c.jar": zipped({"META-INF/MANIFEST.MF": b"M", "A.class": b"A"}),
        "d.exe": b"MZ" + zipped({"inner": b"1"}),
        "e.zip": b"MZ, whatever its name",
    }
    assert contents(take(*(put(name, data) for name, data in samples.items()))[0]) == samples
    assert contents(take(put("all.zip", zipped(samples)))[0]) == samples


@pytest.mark.parametrize("packed", [zipped, sevenzipped])
@pytest.mark.parametrize(
    ("files", "limits", "culprit", "cause"),
    [
        ({"a": bytes(2 << 20)}, Limits(unpacked_mb=1), "bomb", "unpacked_mb"),
        ({"a": bytes(2 << 20)}, Limits(sample_mb=1), "a", "sample_mb"),
        (dict.fromkeys("abcd", b"1"), Limits(members=3), "bomb", "members"),
        ({"a": zipped({"b": zipped({"c": b"1"})})}, Limits(depth=2), "b", "depth"),
    ],
)
def test_past_a_limit_is_rejected_and_the_rest_goes_on(put, take, packed, files, limits, culprit, cause):
    accepted, rejected = take(put("bomb", packed(files)), put("next.exe"), limits=limits)
    assert list(accepted) == ["next.exe"]
    assert list(rejected) == [culprit]
    assert cause in rejected[culprit]


def test_nested_archives_share_the_limits(put, take):
    inner = {name: zipped({f"{name}.exe": bytes(600_000)}) for name in "ab"}
    accepted, rejected = take(put("all.zip", zipped(inner)), limits=Limits(unpacked_mb=1))
    assert (list(accepted), list(rejected)) == (["a.exe"], ["b"])


def test_a_member_that_lies_about_its_size_is_rejected_alone(put, take):
    data = bytearray(zipped({"liar": bytes(5 << 20), "honest": b"1"}))
    listed = data.index(b"PK\x01\x02")
    data[listed + 24 : listed + 28] = (10).to_bytes(4, "little")
    accepted, rejected = take(put("a.zip", data))
    assert list(accepted) == ["honest"]
    assert "damaged" in rejected["liar"]


def test_a_program_with_its_files_has_the_same_bytes_however_it_came(put, take):
    files = {"bin/Run.exe": b"MZ", "data.zip": zipped({"kept": b"packed"}), "empty.ini": b"", "aux.txt": b"1"}
    folder = [put(f"folder/{name}", data) for name, data in files.items()][-1].parent
    forms = [
        put("a.zip", zipped(files, "infected")),
        put("b.7z", sevenzipped(dict(reversed(files.items())))),
        put("c.zip", zipped({"wrapped.zip": zipped(files)})),
    ]
    accepted = take(*forms, entry="run.EXE")[0] | take(folder, entry="bin\\Run.exe")[0]
    assert len(accepted) == 4
    ((entry, data),) = {(item.entry, item.path) for item in accepted.values()}
    assert entry == "bin/Run.exe"
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        assert archive.namelist() == ["_aux.txt", "bin/Run.exe", "data.zip", "empty.ini"]
        assert archive.read("data.zip") == files["data.zip"]
        assert {(info.compress_type, info.flag_bits & 1) for info in archive.infolist()} == {(0, 0)}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"other.exe": b"1"}, "has no entry 'run.exe'. It holds 'other.exe'"),
        ({"a": b"1", "b": b"2"}, "has no entry"),
        ({"x86/run.exe": b"1", "x64/run.exe": b"2"}, "2 files match"),
        ({"run.exe": b"", "b": b"2"}, "is empty"),
    ],
)
def test_an_entry_must_name_one_file(put, take, files, cause):
    accepted, rejected = take(put("a.zip", zipped(files)), entry="run.exe")
    assert accepted == {}
    assert cause in rejected["a.zip"]


def test_a_manifest_row_speaks_for_all_that_its_path_holds(put, take):
    put("set.zip", zipped({"a": b"1", "b": b"2"}, "pw"))
    put("app.zip", zipped({"run.exe": b"3", "x.dll": b"4"}))
    put("plain.exe")
    put("unlisted.exe")
    rows = "path,label,password,entry,args\nset.zip,malware,pw,,-v\n"
    rows += "app.zip,,,run.exe,\nplain.exe,,,x,\ngone,,,,\n"
    manifest = put("list.csv", rows.encode())
    accepted, rejected = take(manifest.parent, manifest=manifest)
    assert {name: (item.label, item.entry, item.options) for name, item in accepted.items()} == {
        "a": ("malware", None, {"args": "-v"}),
        "b": ("malware", None, {"args": "-v"}),
        "app.zip": (None, "run.exe", {}),
        "unlisted.exe": (None, None, {}),
    }
    assert "line 4" in rejected["plain.exe"]
    assert "line 5" in rejected["gone"]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.sampled_from(ODD_NAMES) | st.text("aA/\\. :*~1") | st.text(), max_size=8))
def test_packed_names_are_safe_and_distinct_on_windows(names):
    safe = [PureWindowsPath(name) for name in windows_names(names)]
    assert len(set(safe)) == len(names)
    for path in safe:
        assert not path.anchor
        assert not set(path.parents) & set(safe)
        for part in path.parts:
            assert not PureWindowsPath(part).is_reserved()
            assert not set(part) & set('<>:"|?*\n\0')
            assert part[-1] not in ". "
            assert len(part.encode()) <= 255


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.integers(4, 220), st.integers(0, 255))
def test_a_damaged_zip_never_gives_wrong_bytes(tmp_path_factory, position, value):
    folder = tmp_path_factory.mktemp("damaged")
    files = {"a": b"first" * 9, "b": b"second" * 9}
    data = bytearray(zipped(files))
    data[max(position % len(data), 4)] = value
    (folder / "archive").write_bytes(data)
    findings = unpack(str(folder / "archive"), str(folder), ["infected"], None, Limits().model_dump())
    assert findings
    assert all(
        found.failure or (folder / str(found.file)).read_bytes() in files.values() for found in findings
    )


def test_a_folders_litter_is_no_sample_and_a_mistyped_entry_is_named(tmp_path):
    for name in ("app.exe", ".hidden.exe", ".DS_Store", ".git/config"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    assert [found.name for found in collect([tmp_path])] == [".hidden.exe", "app.exe"]
    assert ["has no file 'ap.exe'" in found.reason for found in collect([tmp_path], entry="ap.exe")] == [
        True
    ] * 2
