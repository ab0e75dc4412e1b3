"""Choosing a processor, and making objects for it."""

import platform

import pytest

from tenfuse.backends.cpu.target import compile_object, host_target, resolve_target
from tenfuse.errors import UnsupportedError


def test_a_name_comes_before_the_environment_and_that_before_the_host(monkeypatch):
    monkeypatch.delenv("TENFUSE_TARGET", raising=False)
    assert resolve_target() == host_target()
    monkeypatch.setenv("TENFUSE_TARGET", "aarch64")
    assert resolve_target().vector_bytes == 16
    assert resolve_target("x86-64-v3").vector_bytes == 32


def test_an_unknown_name_says_where_it_came_from(monkeypatch):
    with pytest.raises(ValueError, match=r"'z80'; choose one of host, x86-64-v3"):
        resolve_target("z80")
    monkeypatch.setenv("TENFUSE_TARGET", "z80")
    with pytest.raises(ValueError, match="'z80' in TENFUSE_TARGET"):
        resolve_target()


def test_another_operating_system_is_named(monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    with pytest.raises(UnsupportedError, match="not for Darwin"):
        host_target.__wrapped__()


@pytest.mark.parametrize(("name", "elf_machine"), [("x86-64-v4", 62), ("aarch64", 183)])
def test_objects_are_for_the_named_processor(name, elf_machine):
    code = compile_object("define void @f() { ret void }", resolve_target(name))
    assert (code[:4], code[18]) == (b"\x7fELF", elf_machine)
