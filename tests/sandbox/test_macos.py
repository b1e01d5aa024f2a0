"""What can be checked of the macOS layer on any system: the profile's text and the reading of the kernel's records."""

import ctypes
import struct
import sys
from types import SimpleNamespace

import pytest

from sparring.sandbox import macos


def test_the_profile_opens_the_library_but_not_its_packages_and_quotes_paths(tmp_path, monkeypatch):
    library, scratch = tmp_path / "lib", tmp_path / 'a "b'
    for folder in (library / "json", library / "site-packages", scratch):
        folder.mkdir(parents=True)
    monkeypatch.setattr(sys, "path", [str(library)])
    monkeypatch.chdir(scratch)
    profile = macos.profile()
    assert f'(subpath "{library}/json")' in profile and f'(subpath "{tmp_path}/a \\"b")' in profile
    assert "site-packages" not in profile and f'(subpath "{library}")' not in profile


def test_usage_is_read_in_the_machines_ticks_and_a_refused_profile_raises(monkeypatch):
    def timebase(ratio):
        ratio[:] = 125, 3  # Apple silicon

    def rusage(pid, flavour, record):
        record.raw = struct.pack("16s10Q", b"", 18_000_000, 6_000_000, 1, 2, 3, 4, 5, 4096, 6, 7)

    system = SimpleNamespace(mach_timebase_info=timebase, proc_pid_rusage=rusage, sandbox_init=lambda *_: -1)
    monkeypatch.setattr(ctypes, "CDLL", lambda *_, **__: system)
    monkeypatch.setattr("resource.setrlimit", lambda *_: None)
    confinement = macos.Confinement(1, True)
    assert confinement.usage(1) == (pytest.approx(1.0), 4096)
    with pytest.raises(OSError, match="Seatbelt"):
        confinement.enter(1)
