import hashlib
import os

import pytest

from db.errors import StoreUnavailable
from db.store import Store, sample_key


@pytest.fixture
def store(tmp_path):
    return Store(str(tmp_path / "store"))


def test_a_sample_lies_inert_under_its_hash_and_comes_back_whole(store, tmp_path):
    (program := tmp_path / "program.exe").write_bytes(b"MZ" + bytes(1000))
    program.chmod(0o755)
    sha256 = store.add_sample(program)
    stored = tmp_path / "store" / sample_key(sha256)
    assert sha256 == hashlib.sha256(program.read_bytes()).hexdigest()
    assert not stored.read_bytes().startswith(b"MZ")
    assert not os.access(stored, os.X_OK)
    store.fetch_sample(sha256, tmp_path / "back")
    assert (tmp_path / "back").read_bytes() == program.read_bytes()


def test_a_damaged_sample_is_never_handed_out_and_can_be_submitted_again(store, tmp_path):
    (program := tmp_path / "program").write_bytes(b"content")
    sha256 = store.add_sample(program)
    store.write(sample_key(sha256), b"rot")
    with pytest.raises(FileNotFoundError, match="damaged"):
        store.fetch_sample(sha256, tmp_path / "back")
    store.fetch_sample(store.add_sample(program), tmp_path / "back")


def test_a_write_that_fails_leaves_nothing(store):
    with pytest.raises(StoreUnavailable, match="No space"), store.writing("runs/1/file") as file:
        file.write(b"half")
        raise OSError(28, "No space left on device")
    assert store.names("runs/1") == []
