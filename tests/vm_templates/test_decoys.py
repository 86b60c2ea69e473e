import csv
import io
import re
import statistics
import zipfile
from datetime import UTC
from pathlib import PurePosixPath
from random import Random

import docx
import openpyxl
import pypdf
import pytest
from PIL import Image

from vm_templates.decoys import generate
from vm_templates.decoys.names import Names


@pytest.fixture(scope="module")
def decoys():
    return list(generate(300, seed=1))


def files(decoys, extension):
    found = [io.BytesIO(decoy.content) for decoy in decoys if decoy.path.endswith(extension)]
    assert found
    return found


def test_a_seed_reproduces_its_decoys_and_shares_none_with_another(decoys):
    assert list(generate(300, seed=1)) == decoys
    assert not {decoy.content for decoy in generate(50, seed=2)} & {decoy.content for decoy in decoys}


@pytest.mark.parametrize("count", [0, 1, 2, 9])
def test_small_sets_have_the_count_asked_for_and_as_many_types(count):
    assert len({PurePosixPath(decoy.path).suffix for decoy in generate(count, seed=3)}) == count


def test_contents_are_distinct_and_run_from_tiny_to_megabytes(decoys):
    sizes = [len(content) for content in {decoy.content for decoy in decoys}]
    assert len(sizes) == 300
    assert 100 <= min(sizes) < 200
    assert max(sizes) > 3e6
    assert 7e3 < statistics.median(sizes) < 13e3
    assert 12e6 < sum(sizes) < 16e6


@pytest.mark.parametrize(("count", "folders"), [(300, 25), (10_000, 150)])
def test_paths_are_unique_nested_and_safe_on_windows(decoys, count, folders):
    names = Names(Random(4), count)
    paths = [names.next(("pdf", "jpg", "txt")[n % 3], decoys[n % 300].modified) for n in range(count)]
    assert len({path.casefold() for path in paths}) == count
    assert len({PurePosixPath(path).parent for path in paths}) == pytest.approx(folders, rel=0.1)
    assert all(re.fullmatch(r"(Documents|Desktop|Pictures)(/\w[\w '()-]*)+\.\w+", path) for path in paths)
    assert not any("drafts" in path.casefold() or len(path) > 150 for path in paths)
    assert any(not path.isascii() for path in paths)


def test_decoys_were_last_changed_on_weekdays_over_several_years(decoys):
    assert all(decoy.modified.tzinfo is UTC and decoy.modified.weekday() < 5 for decoy in decoys)
    assert len({decoy.modified.year for decoy in decoys}) >= 4


def test_office_documents_open(decoys):
    for file in files(decoys, ".docx"):
        assert docx.Document(file).paragraphs[0].text.endswith(".")
    for file in files(decoys, ".xlsx"):
        assert openpyxl.load_workbook(file)["Ledger"]["D2"].value >= 1


def test_pdfs_open_strictly_with_their_text_and_scans(decoys):
    readers = [pypdf.PdfReader(file, strict=True) for file in files(decoys, ".pdf")]
    assert all("the" in reader.pages[0].extract_text() for reader in readers)
    assert min(scan.image.width for reader in readers for scan in reader.pages[-1].images) > 100


@pytest.mark.parametrize(("extension", "kind"), [(".jpg", "JPEG"), (".png", "PNG")])
def test_pictures_decode(decoys, extension, kind):
    for file in files(decoys, extension):
        picture = Image.open(file)
        picture.load()
        assert picture.format == kind


def test_archives_tables_and_notes_read(decoys):
    assert all(zipfile.ZipFile(file).testzip() is None for file in files(decoys, ".zip"))
    for file in files(decoys, ".csv"):
        assert {len(row) for row in csv.reader(io.TextIOWrapper(file, "ascii"))} == {5}
    assert all(file.read().decode("ascii").endswith(".\r\n") for file in files(decoys, ".txt"))


def test_recordings_are_a_tag_and_whole_frames(decoys):
    for file in files(decoys, ".mp3"):
        header = file.read(10)
        frames = file.read()[header[9] :]
        length = 144 * 128_000 // 44_100
        assert header.startswith(b"ID3")
        assert len(frames) % length == 0
        assert {frames[at : at + 3] for at in range(0, len(frames), length)} == {b"\xff\xfb\x90"}
