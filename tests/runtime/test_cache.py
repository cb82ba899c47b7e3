import os
import threading

import pytest

from lanewise.runtime import cache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_what_is_put_comes_back_under_its_own_key():
    cache.put("a", b"first")
    cache.put("b\udcff", b"")
    assert [cache.get(key) for key in ("a", "b\udcff", "c")] == [b"first", b"", None]


@pytest.mark.parametrize(
    "damage", [lambda x: b"", lambda x: x[:-1], lambda x: x[:-1] + b"?", lambda x: x + x]
)
def test_a_damaged_file_is_a_miss_and_can_be_replaced(folder, damage):
    cache.put("a", b"contents")
    [file] = folder.glob("*.lanewise")
    file.write_bytes(damage(file.read_bytes()))
    assert cache.get("a") is None
    cache.put("a", b"again")
    assert cache.get("a") == b"again"


def test_a_file_under_the_wrong_name_is_a_miss(folder):
    cache.put("a", b"first")
    [first] = folder.glob("*.lanewise")
    cache.put("b", b"second")
    [second] = set(folder.glob("*.lanewise")) - {first}
    first.replace(second)
    assert cache.get("b") is None


def test_a_directory_that_cannot_be_made_is_harmless(folder):
    folder.write_text("a file is in the way")
    cache.put("a", b"contents")
    assert cache.get("a") is None


@pytest.mark.parametrize("number", [28, 30], ids=["full", "read-only"])
def test_a_failed_write_keeps_the_old_entry_and_leaves_nothing_behind(folder, monkeypatch, number):
    def fail(*arguments):
        raise OSError(number, os.strerror(number))

    cache.put("a", b"old")
    before = set(folder.iterdir())
    monkeypatch.setattr(os, "replace", fail)
    monkeypatch.setattr(os, "utime", fail)
    cache.put("a", b"new")
    assert cache.get("a") == b"old" and set(folder.iterdir()) == before


def test_the_size_is_bounded_and_what_is_in_use_stays(folder, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_SIZE", "400000")
    cache.put("favourite", b"kept")
    [favourite] = folder.glob("*.lanewise")
    (folder / "notes.txt").write_text("not the cache's")
    for number in range(150):
        for file in folder.glob("*.lanewise"):
            os.utime(file, (file.stat().st_mtime - 1,) * 2)
        assert cache.get("favourite") == b"kept"
        cache.put(str(number), bytes(10_000))
        assert sum(file.stat().st_size for file in folder.iterdir()) <= 400_000
    assert (
        cache.get("0") is None and cache.get("149") and favourite.exists() and (folder / "notes.txt").exists()
    )


def test_a_size_of_zero_turns_writing_off(folder, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_SIZE", "0")
    cache.put("a", b"contents")
    assert not folder.exists()


def test_readers_never_see_half_a_write():
    versions = [bytes([number]) * 200_000 for number in range(4)]
    cache.put("a", versions[0])
    writers = [threading.Thread(target=lambda v=v: [cache.put("a", v) for _ in range(10)]) for v in versions]
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers):
        assert cache.get("a") in versions


def test_another_version_of_the_compiler_misses(monkeypatch):
    cache.put("a", b"contents")
    monkeypatch.setattr(cache, "_version", lambda: b"another")
    assert cache.get("a") is None
