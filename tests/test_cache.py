import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.native_programs import run_python

from tenfuse import cache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TENFUSE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_an_entry_is_made_once_for_each_key():
    assert cache.cached("a", lambda: b"first") == b"first"
    assert cache.cached("a", lambda: b"second") == b"first"
    assert cache.cached("b", lambda: b"") == b""
    assert cache.cached("b", lambda: b"second") == b""


def test_a_change_to_tenfuse_is_a_miss(monkeypatch):
    cache.cached("a", lambda: b"old")
    monkeypatch.setattr(cache, "_fingerprint", lambda: b"changed")
    assert cache.cached("a", lambda: b"new") == b"new"


@pytest.mark.parametrize("damage", [lambda d: b"", lambda d: d[:-1], lambda d: d[:-1] + b"!"])
def test_a_damaged_entry_is_made_again(folder, damage):
    cache.cached("a", lambda: b"old")
    [entry] = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.cached("a", lambda: b"new") == b"new"
    assert cache.cached("a", lambda: b"newer") == b"new"


def test_a_folder_that_cannot_be_made_is_harmless(folder):
    folder.write_text("a file is in the way")
    assert cache.cached("a", lambda: b"data") == b"data"


def test_a_full_disk_is_harmless_and_leaves_nothing(folder):
    script = """
        import resource
        from tenfuse.cache import cached
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        print(len(cached("a", lambda: bytes(1000))))"""
    assert run_python(script) == "1000"
    assert not list(folder.iterdir())


def test_the_least_recently_used_entries_go_first_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 350)

    def is_hit(key):
        hit = cache.cached(key, lambda: bytes(100)) == key.encode() * 100
        for entry in folder.iterdir():  # File times are too coarse to order these steps.
            os.utime(entry, (0, entry.stat().st_mtime - 10))
        return hit

    for key in "abc":
        cache.cached(key, lambda key=key: key.encode() * 100)
        assert is_hit(key)
    (folder / "notes.txt").write_bytes(bytes(1000))
    assert [is_hit(key) for key in "adacb"] == [True, False, True, True, False]
    cache.cached("too large", lambda: bytes(400))
    assert len(list(folder.iterdir())) == 4 and (folder / "notes.txt").exists()


def test_racing_writers_and_evictions_never_mix_entries(monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 200_000)

    def fetch(n):
        data = bytes([n % 7]) * 50_000
        return cache.cached(str(n % 7), lambda: data) == data

    with ThreadPoolExecutor(6) as threads:
        assert all(threads.map(fetch, range(300)))


def test_a_second_process_does_not_compile_the_support_library():
    script = """
        from unittest import mock
        from tenfuse.backends.cpu import support, target
        with mock.patch.object(support, "compile_object", wraps=target.compile_object) as spy:
            for each in target.NAMED_TARGETS.values():
                support.support_object(each)
        print(spy.call_count)"""
    assert [run_python(script), run_python(script)] == ["2", "0"]
