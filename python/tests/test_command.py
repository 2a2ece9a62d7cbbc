"""The `ouzel` command of the package, and the child processes that start it again."""

import os
import signal
import subprocess
import sys

import chess.engine
import pytest
from conftest import COMMAND, ROOT, TIMEOUT, TINY_NETWORK, run, run_python, unix_only

import ouzel

TINY = ["--backend=cpu", "-w", TINY_NETWORK]


def test_the_command_has_the_version_and_the_exit_status():
    assert run(COMMAND, "--version") == f"ouzel {ouzel.__version__}\n"
    assert "Usage: ouzel" in run(sys.executable, "-m", "ouzel", "--help")
    done = subprocess.run([COMMAND, "--colour"], capture_output=True, check=False)
    assert done.returncode == 1 and b"--colour" in done.stderr


def test_a_gui_can_play_with_it():
    with chess.engine.SimpleEngine.popen_uci(str(COMMAND), timeout=TIMEOUT) as engine:
        engine.configure({"Backend": "cpu", "Hash": 16})
        board = chess.Board("6k1/5ppp/8/8/8/8/8/R5K1 w - - 0 1")
        assert engine.play(board, chess.engine.Limit(nodes=50)).move.uci() == "a1a8"


@unix_only
def test_the_configuration_file_is_beside_the_script(tmp_path):
    (tmp_path / "engine").symlink_to(COMMAND)
    (tmp_path / "engine.config").write_text("Hash = 77\n")
    assert "Hash type spin default 77" in run(tmp_path / "engine", input="uci\nquit\n")


@unix_only
def test_ctrl_c_ends_a_command_that_has_nothing_to_save():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([COMMAND, "eval", *TINY], **pipes) as process:
        process.stdin.write(b"startpos\n")
        process.stdin.flush()
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(TIMEOUT) == -signal.SIGINT


@unix_only
def test_slurm_gets_a_script_that_plays_the_games(tmp_path):
    for name, script in [
        ("sbatch", "SLURM_ARRAY_TASK_ID=0 sh >&2 && echo 7"),
        ("squeue", ":"),
        ("scancel", ":"),
    ]:
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "ouzel.py").write_text("raise SystemExit('the wrong module')")
    flags = ["--slurm", "--shards=1", "--games=1", "--visits=2", "--out=games"]
    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    run(COMMAND, "selfplay", *TINY, *flags, cwd=tmp_path, env=env)
    assert list((tmp_path / "games").rglob("*.ouzel"))


@pytest.fixture(scope="module")
def faulty_driver(tmp_path_factory):
    library = tmp_path_factory.mktemp("driver") / "faulty.so"
    source = ROOT / "tests/faulty_driver/faulty.c"
    env = os.environ | {"OPENCL_DYLIB_PATH": str(library), "FAULTY_CL": ""}
    try:
        run("cc", "-shared", "-fPIC", "-o", library, source, "-ldl", "-lm", "-pthread")
        assert "Faulty" in run(COMMAND, "devices", env=env)
    except (AssertionError, OSError):
        if os.environ.get("CI"):
            raise
        pytest.skip("needs a C compiler, the OpenCL headers and PoCL")
    return env


@pytest.mark.parametrize("fault", ["list=crash", "crash-build=", "crash-run="])
def test_a_driver_that_crashes_leaves_the_interpreter_running(
    faulty_driver, fault, tmp_path
):
    code = """if True:
        import sys, ouzel
        try:
            ouzel.Network(sys.argv[1], backend="opencl")
        except ouzel.Error as error:
            print("refused:", error)
        network = ouzel.Network(sys.argv[1])
        print(network.description, network.evaluate("startpos").wdl.shape)
    """
    env = faulty_driver | {"FAULTY_CL": fault, "OUZEL_CACHE": str(tmp_path)}
    output = run_python(code, TINY_NETWORK, env=env)
    assert output.startswith("refused:") and "the driver crashed" in output
    assert " on CPU" in output and "(1, 3)" in output


def test_the_manual_runs(tmp_path):
    (tmp_path / "games.pgn").write_text("1. f3 e5 2. g4 Qh4# 0-1\n")
    manual = (ROOT / "docs/library.md").read_text(encoding="utf-8")
    blocks = [part.split("```")[0] for part in manual.split("```python\n")[1:]]
    # Without a driver, so that no kernels have to be compiled.
    env = os.environ | {"OPENCL_DYLIB_PATH": str(tmp_path / "absent")}
    assert "(256, 64, 8, 8)" in run_python("".join(blocks), cwd=tmp_path, env=env)
