"""Threads, signals, forks and the command. A named pipe holds a call up for as long as a test needs."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata, resources

import ferroclip
import numpy as np
import pytest

from support import CLIP, COMMAND, PATIENCE_SECONDS, assert_right, run

PRELUDE = f"""
import ferroclip, os, signal, sys, threading
folder, photo = {str(CLIP.folder)!r}, {str(CLIP.paths[0])!r}

def in_child(work):
    if (child := os.fork()) == 0:
        signal.alarm({PATIENCE_SECONDS // 2})
        try:
            work()
            print("worked")
        except ferroclip.Error as error:
            print("refused" if "spawn" in str(error) else error)
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0
"""


def python(script, *arguments):
    return [sys.executable, "-u", "-c", PRELUDE + textwrap.dedent(script), *arguments]


@pytest.fixture
def pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe.jpg")
    return tmp_path / "pipe.jpg"


def heed_ctrl_c():
    """A shell's background job ignores it, and so would its children."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def interrupted(command, pipe):
    """The status and output of a command that gets Ctrl-C while it reads `pipe`."""
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True, preexec_fn=heed_ctrl_c) as process,
        contextlib.ExitStack() as end,
    ):
        end.callback(process.kill)
        # This returns once the command has opened the other end.
        end.enter_context(open(pipe, "wb"))
        process.send_signal(signal.SIGINT)
        output, _ = process.communicate(timeout=PATIENCE_SECONDS)
        return process.returncode, output


def test_threads_share_a_model(model, answers):
    def work(seed):
        rows = np.random.default_rng(seed).integers(4, size=20)
        if seed % 2:
            assert_right(model.embed_images(answers.paths[row] for row in rows), answers.images[rows])
        else:
            assert_right(model.embed_texts(answers.strings[row] for row in rows), answers.texts[rows])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(16)))


def test_other_threads_run_during_a_call(pipe):
    script = """
        model = ferroclip.Model(folder)
        def write():
            with open(sys.argv[1], "wb") as pipe:
                model.embed_texts(["meanwhile"])
                pipe.write(open(photo, "rb").read())
        threading.Thread(target=write).start()
        print(model.embed_images([sys.argv[1]]).shape)
    """
    assert run(*python(script, pipe)).stdout == "(1, 48)\n"


def test_ctrl_c_stops_a_call_and_the_model_goes_on(pipe):
    script = """
        model = ferroclip.Model(folder)
        try:
            model.embed_images([sys.argv[1]])
        except KeyboardInterrupt:
            print(model.embed_images([photo]).shape)
    """
    assert interrupted(python(script, pipe), pipe) == (0, "(1, 48)\n")


def test_ctrl_c_stops_the_command(pipe):
    command = [COMMAND, "embed", "--texts", pipe, "--model", CLIP.folder]
    assert interrupted(command, pipe) == (-signal.SIGINT, "")


def test_a_child_forked_after_use_is_refused_and_ends_cleanly():
    script = """
        model = ferroclip.Model(folder)
        model.embed_images([photo])
        in_child(lambda: model.embed_texts(["a cat"]))
        in_child(lambda: ferroclip.Model(folder))
        in_child(lambda: globals().pop("model"))
        print(model.embed_images([photo]).shape)
    """
    assert run(*python(script)).stdout.splitlines() == ["refused", "refused", "worked", "(1, 48)"]


def test_a_child_forked_in_the_middle_of_a_call_is_refused():
    script = """
        def texts():
            yield "a cat"
            if child := os.fork():
                assert os.waitpid(child, 0)[1] == 0
            else:
                signal.alarm(60)
            yield "a dog"
        try:
            print(ferroclip.Model(folder).embed_texts(texts()).shape)
        except ferroclip.Error as error:
            print("forked" in str(error))
    """
    assert run(*python(script)).stdout.splitlines() == ["True", "(2, 48)"]


def test_a_child_forked_before_use_works():
    assert (
        run(*python("in_child(lambda: ferroclip.Model(folder).embed_images([photo]))")).stdout == "worked\n"
    )


def test_python_can_end_while_a_daemon_thread_embeds():
    script = """
        model, started = ferroclip.Model(folder), threading.Event()
        def texts():
            for count in range(10**9):
                if count == 2000:
                    started.set()
                yield "a cat"
        threading.Thread(target=model.embed_texts, args=[texts()], daemon=True).start()
        started.wait()
    """
    assert run(*python(script)).stderr == ""


def test_the_command_has_the_programs_output_and_statuses(tmp_path):
    assert run(COMMAND, "--version").stdout == f"ferroclip {ferroclip.__version__}\n"
    assert "Usage: ferroclip" in run(sys.executable, "-m", "ferroclip", "--nonsense", status=2).stderr
    assert "gone.jpg" in run(COMMAND, "embed", tmp_path / "gone.jpg", "--model", CLIP.folder, status=1).stderr
    photo = shutil.copy(CLIP.paths[0], tmp_path / os.fsdecode(b"caf\xe9.png"))
    assert '"embedding"' in run(COMMAND, "embed", photo, "--model", CLIP.folder).stdout


def test_the_wheel_is_typed_serves_every_later_python_and_needs_only_numpy():
    wheel = metadata.distribution("ferroclip")
    assert (wheel.version, wheel.requires) == (ferroclip.__version__, ["numpy>=1.23"])
    assert "Tag: cp310-abi3-" in wheel.read_text("WHEEL")
    assert all((resources.files("ferroclip") / name).is_file() for name in ["py.typed", "_native.pyi"])
    script = """
        import numpy
        ferroclip.Model(folder).embed_images([photo, numpy.zeros((4, 4), "uint8")], progress=True)
        print({"PIL", "pyarrow", "torch", "tqdm"} & set(sys.modules))
    """
    assert run(*python(script)).stdout == "set()\n"
