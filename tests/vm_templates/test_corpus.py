import os
import re
from pathlib import PureWindowsPath

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guest_agent.protocol import MAX_CONTENT
from vm_templates import corpus, decoys, planting
from vm_templates.errors import BadTemplate

PROFILE = r"C:\Users\twenty-letters-in-it"


def write(folder, *names, filler=corpus.FEWEST):
    for number, name in enumerate([*names, *(f"filler/{n}.txt" for n in range(filler))]):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"document {number}")
    return folder


def read(folder):
    said = []
    found = corpus.read(folder, said.append)
    return {decoy.path: decoy for decoy in found if "/filler/" not in decoy.path}, said[0]


def test_documents_keep_their_names_folders_content_and_dates(tmp_path):
    write(tmp_path, "Tax/Übersicht 2024.pdf", "pictures/a.jpg", "Desktop/note.txt")
    os.utime(tmp_path / "Tax/Übersicht 2024.pdf", (0, 1_600_000_000.7))
    os.utime(tmp_path / "pictures/a.jpg", (0, 0))
    found, _ = read(tmp_path)
    assert set(found) == {"Documents/Tax/Übersicht 2024.pdf", "Pictures/a.jpg", "Desktop/note.txt"}
    tax = found["Documents/Tax/Übersicht 2024.pdf"]
    assert (tax.content, tax.modified.timestamp()) == (b"document 0", 1_600_000_000)
    assert found["Pictures/a.jpg"].modified.year == 1980


@pytest.mark.parametrize(
    ("names", "paths"),
    [
        (['a:b*"c?.txt', "back\\slash.txt"], {"a_b__c_.txt", "back_slash.txt"}),
        (["con.txt", "dot./space .txt"], {"con_.txt", "dot/space.txt"}),
        (["Plan.txt", "plan.TXT"], {"Plan.txt", "plan (2).TXT"}),
        (["A/x.txt", "a/x.txt"], {"A/x.txt", "a (2)/x.txt"}),
        (["Drafts/x.txt"], {"Drafts (2)/x.txt"}),
        ([os.fsdecode(b"caf\xe9.txt")], {"caf\ufffd.txt"}),
    ],
)
def test_names_that_windows_or_the_lab_would_refuse_are_changed(tmp_path, names, paths):
    found, said = read(write(tmp_path, *names))
    assert set(found) == {f"Documents/{path}" for path in paths}
    assert "renamed for Windows" in said


def test_what_cannot_be_a_decoy_is_left_out_and_told(tmp_path):
    folder = write(tmp_path / "corpus", "a.txt", "desktop.ini", ".git/config")
    (folder / "same.txt").write_bytes((folder / "a.txt").read_bytes())
    (folder / "empty.txt").touch()
    (folder / "link.txt").symlink_to(write(tmp_path / "private", "secret", filler=0) / "secret")
    (folder / "loop").symlink_to(folder)
    os.mkfifo(folder / "pipe")
    with (folder / "huge.bin").open("wb") as huge:
        huge.truncate(MAX_CONTENT + 1)
    found, said = read(folder)
    assert list(found) == ["Documents/a.txt"]
    for part in (
        "2 left out as hidden",
        "3 left out as links",
        "1 left out as empty",
        "than 16 MiB",
        "copies",
    ):
        assert part in said


def test_a_corpus_that_is_too_small_or_too_large_is_refused(tmp_path):
    with pytest.raises(BadTemplate, match="has 3 usable documents"):
        read(write(tmp_path, filler=3))
    for number in range(65):
        with (tmp_path / f"{number}.bin").open("wb") as sparse:
            sparse.truncate(MAX_CONTENT)
    with pytest.raises(BadTemplate, match="1024 MiB"):
        read(tmp_path)


NAMES = st.one_of(
    st.text('aAß.:\\ ~1\n😀"', min_size=1, max_size=60),
    st.sampled_from(["NUL", "com1.x", "Documents", "DESKTOP", "drafts", "x" * 250, "a." + "y" * 200]),
).filter(lambda name: not name.startswith("."))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.lists(NAMES, min_size=1, max_size=7), max_size=8))
def test_any_tree_becomes_distinct_paths_that_windows_can_hold(trees):
    names = corpus._Names()
    paths = [names.give(parts) for parts in set(map(tuple, trees))]
    folders = {str(parent).lower() for path in paths for parent in PureWindowsPath(path).parents}
    files = {str(PureWindowsPath(path)).lower() for path in paths}
    assert len(files) == len(paths) and not files & folders and r"documents\drafts" not in folders
    for path in paths:
        assert len(f"{PROFILE}/{path}".encode("utf-16-le")) // 2 <= 230
        assert path.split("/")[0] in planting.PROFILE_FOLDERS
        for part in path.split("/"):
            assert not re.search(r'[<>:"\\|?*\x00-\x1f]|[. ]$|^$|^(nul|com1)(\.|$)', part, re.IGNORECASE)


def test_a_third_of_the_decoys_go_to_a_second_drive_if_there_is_one():
    made = list(decoys.generate(90, seed=3))
    paths = [decoy.path for decoy in planting.spread(made, PROFILE, "D:")]
    assert (len(set(paths)), sum(path.startswith("D:\\Archive\\") for path in paths)) == (90, 30)
    assert all(decoy.path.startswith(PROFILE) for decoy in planting.spread(made, PROFILE, None))
