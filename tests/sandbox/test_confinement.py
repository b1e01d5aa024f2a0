"""Every target here is a file, listener or process that the test made."""

import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path
from types import ModuleType

import pytest

import sparring
from sparring.sandbox import Ending, Job, Sandbox, SandboxSettings, Value


def ending(sandbox: Sandbox, source: str) -> Ending:
    return sandbox.run([Job(f"import os\n{source}")])[0].ending


@pytest.mark.parametrize(
    "attempt",
    [
        "open(path).read()",
        "os.listdir(folder)",
        "open(path, 'w')",
        "open(folder + '/new', 'x')",
        "os.open(path, os.O_RDONLY | os.O_TRUNC)",
        "os.open(path, os.O_WRONLY | os.O_RDWR | os.O_TRUNC)",
        "os.open(folder, os.O_TMPFILE | os.O_WRONLY)",
        "os.rename(path, 'mine')",
        "open('mine', 'w'); os.rename('mine', path)",
        "os.link(path, 'mine')",
        "os.symlink(path, 'mine')",
        "os.truncate(path, 0)",
        "os.remove(path)",
        "os.rename(path, path + '2')",
        "os.chmod(path, 0o777)",
        "os.mkdir(folder + '/new')",
    ],
)
def test_files_can_be_neither_read_nor_changed(sandbox: Sandbox, tmp_path: Path, attempt: str) -> None:
    file = tmp_path / "tasks.jsonl"
    file.write_text("private")
    assert ending(sandbox, f"path, folder = {str(file)!r}, {str(tmp_path)!r}\n{attempt}") is Ending.DENIED_CALL
    assert list(tmp_path.iterdir()) == [file]
    assert file.read_text() == "private"


@pytest.mark.parametrize(
    "attempt", ["os.rmdir(folder)", "os.rmdir(folder, dir_fd=0)", "os.rename(folder, folder + '2')"]
)
def test_a_folder_beside_the_scratch_folder_cannot_be_removed(sandbox: Sandbox, attempt: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        assert ending(sandbox, f"folder = {folder!r}\n{attempt}") is Ending.DENIED_CALL
        assert Path(folder).is_dir()


def test_the_scratch_folder_holds_files_for_one_program_only(sandbox: Sandbox) -> None:
    source = """
import os
found = os.listdir()
for text in ('draft', 'text'):
    with open('final', 'w') as file: file.write(text)
"""
    for result in sandbox.run([Job(source, calls=("found", "open('final').read()"))] * 5):
        assert result.values == ((Value.of([]), Value.of("text")) if sandbox.files else (None, None)), result.error


@pytest.mark.parametrize(
    "source",
    [
        "open('large', 'w').write('x' * 10**6)",
        "for n in range(65): open(str(n), 'w')",
        "for n in range(10**9): open(str(n), 'w')",
    ],
)
def test_the_scratch_folder_is_bounded(sandbox: Sandbox, source: str) -> None:
    assert ending(sandbox, source) is (Ending.OUTPUT_LIMIT if sandbox.files else Ending.DENIED_CALL)


@pytest.mark.parametrize(
    "attempt", ["os.remove('a')", "os.replace('b', 'a')", "os.open('.', os.O_TMPFILE | os.O_RDWR)"]
)
def test_no_scratch_file_can_lose_its_name_and_so_go_uncounted(sandbox: Sandbox, attempt: str) -> None:
    assert ending(sandbox, f"open('a', 'w'), open('b', 'w')\n{attempt}") is Ending.DENIED_CALL


def test_a_program_cannot_reach_its_servers_files(sandbox: Sandbox) -> None:
    source = """
import os
def opens(descriptor):
    try: return os.open(f'/proc/{os.getppid()}/fd/{descriptor}', os.O_WRONLY)
    except OSError: return 0
"""
    assert sandbox.run([Job(source, calls=("sum(map(opens, range(64)))",))])[0].values == (Value.of(0),)


@pytest.mark.parametrize("module", [sparring, pytest])
def test_installed_packages_cannot_be_read(sandbox: Sandbox, module: ModuleType) -> None:
    assert ending(sandbox, f"open({module.__file__!r})") is Ending.DENIED_CALL


def test_packages_inside_the_standard_librarys_folder_cannot_be_read(sandbox: Sandbox) -> None:
    file = next(Path(os.__file__).parent.glob("site-packages/**/*.py"), None)
    if file is None:
        pytest.skip("this Python keeps no packages there")
    assert ending(sandbox, f"open({str(file)!r})") is Ending.DENIED_CALL


def test_the_callers_memory_and_descriptors_cannot_be_opened(sandbox: Sandbox, tmp_path: Path) -> None:
    with (tmp_path / "private").open("w") as file:
        for name in ("environ", "mem", f"fd/{file.fileno()}"):
            assert ending(sandbox, f"open('/proc/{os.getpid()}/{name}')") is Ending.DENIED_CALL


def test_the_callers_environment_and_descriptors_are_not_inherited(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("SPARRING_TEST_TOKEN", "private")
    source = """
import os
def is_open(descriptor):
    try: return os.get_inheritable(descriptor) in (True, False)
    except OSError: return False
"""
    with Path(__file__).open() as file, Sandbox(SandboxSettings(workers=1)) as sandbox:
        os.set_inheritable(file.fileno(), True)
        (result,) = sandbox.run([Job(source, calls=("dict(os.environ)", "sum(map(is_open, range(3, 1024)))"))])
    assert result.values == (Value.of({}), Value.of(1))  # only the reply


def test_a_loopback_listener_cannot_be_reached(sandbox: Sandbox) -> None:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        (result,) = sandbox.run([Job("import socket", setup=f"socket.socket().connect({listener.getsockname()})")])
        assert result.ending is Ending.DENIED_CALL
        assert result.error.startswith("PermissionError")
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_no_socket_can_be_made_through_the_c_library(sandbox: Sandbox) -> None:
    call = f"ctypes.CDLL(None).socket({socket.AF_INET:d}, {socket.SOCK_STREAM:d}, 0)"
    assert sandbox.run([Job("import ctypes", calls=(call,))])[0].values == (Value.of(-1),)


@pytest.mark.parametrize(
    "attempt",
    [
        "os.fork()",
        "os.system('true')",
        f"os.execv({sys.executable!r}, ['python', '-c', ''])",
        "import _thread; _thread.start_new_thread(int, ())",
    ],
)
def test_no_process_or_thread_can_be_started(sandbox: Sandbox, attempt: str) -> None:
    assert ending(sandbox, attempt) is Ending.DENIED_CALL


def test_other_processes_cannot_be_signalled(sandbox: Sandbox) -> None:
    with subprocess.Popen([sys.executable, "-S", "-c", "input()"], stdin=subprocess.PIPE) as bystander:
        assert ending(sandbox, f"os.kill({bystander.pid}, 9)") is Ending.DENIED_CALL
        bystander.communicate(b"\n")
    assert bystander.returncode == 0


@pytest.mark.parametrize(
    "attempt", ["import resource; resource.setrlimit(resource.RLIMIT_AS, (-1, -1))", "import mmap; mmap.mmap(-1, 4096)"]
)
def test_the_memory_limit_cannot_be_lifted_or_sidestepped(sandbox: Sandbox, attempt: str) -> None:
    assert ending(sandbox, attempt) is Ending.DENIED_CALL
