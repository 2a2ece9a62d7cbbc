import importlib.util
import itertools
import os
import sys

import numpy as np
import pytest
from conftest import CHUNK, COMMAND, ROOT, TINY_NETWORK, board_after, run

import ouzel

needs_torch = pytest.mark.skipif(
    not all(map(importlib.util.find_spec, ["torch", "safetensors"])),
    reason="needs PyTorch and safetensors",
)


def test_a_sample_has_the_planes_the_move_and_the_result_of_its_game(network, tmp_path):
    moves = ["f2f3", "e7e5", "g2g4", "d8h4"]
    (tmp_path / "game.pgn").write_text('[Result "0-1"]\n\n1. f3 e5 2. g4 Qh4# 0-1\n')
    game = network.encode(board_after(" ".join(moves[:ply])) for ply in range(4))
    batches = network.batches(tmp_path, 64)
    assert batches.positions == 4
    for planes, indices, legal, policy, wdl, moves_left in zip(*next(batches)):
        ply = 4 - int(moves_left)
        np.testing.assert_array_equal(planes[:12], game.planes[ply, :12])
        assert indices[legal].tolist() == game.indices[ply, game.legal[ply]].tolist()
        assert game.moves[ply, policy.argmax()] == moves[ply] and policy.max() == 1
        assert wdl.tolist() == ([1, 0, 0] if ply % 2 else [0, 0, 1])


def test_all_kinds_of_data_give_batches_in_the_format_of_the_network(tmp_path):
    flags = ["--backend=cpu", "-w", TINY_NETWORK, "--games=1", "--visits=2"]
    run(COMMAND, "selfplay", *flags, "--out", tmp_path)
    network = ouzel.Network(TINY_NETWORK, backend="cpu")
    for data in [tmp_path, str(CHUNK), [CHUNK, tmp_path]]:
        for batch in itertools.islice(network.batches(data, 16, window=50), 8):
            assert batch.planes.shape == (16, 112, 8, 8)
            np.testing.assert_allclose(batch.policy.sum(1, where=batch.legal), 1, 1e-4)
            np.testing.assert_allclose(batch.wdl.sum(1), 1, 1e-4)


def test_the_seed_decides_the_batches(network):
    first, again, other = (
        next(network.batches(CHUNK, 32, seed=seed, threads=threads)).planes
        for seed, threads in [(1, 1), (1, 3), (2, 1)]
    )
    assert (first == again).all() and (first != other).any()


def test_bad_data_is_named(network, tmp_path):
    damaged = tmp_path / "damaged.gz"
    damaged.write_bytes(CHUNK.read_bytes()[:100])
    with pytest.warns(RuntimeWarning, match="skipping .*damaged.gz"):
        network.batches([CHUNK, damaged])
    for data, size, cause in [
        (damaged, 8, "no position to train on, after skipping .*damaged.gz"),
        (tmp_path / "absent", 8, "cannot read .*absent"),
        (CHUNK, 10**9, "size must be from 1 to 65536"),
    ]:
        with pytest.raises(ouzel.Error, match=cause):
            network.batches(data, size)


def test_a_built_in_file_loads_as_that_network(network, tmp_path):
    path = tmp_path / "small.safetensors"
    path.write_bytes(ouzel.built_in_file("small"))
    loaded = ouzel.Network(path, backend="cpu")
    assert (loaded.evaluate("startpos").wdl == network.evaluate("startpos").wdl).all()
    with pytest.raises(ouzel.Error, match="small and large"):
        ouzel.built_in_file("medium")


@needs_torch
@pytest.mark.parametrize("name", ["small", "large"])
def test_pytorch_has_the_outputs_of_the_engine(name):
    output = run(sys.executable, ROOT / "examples/torch_evaluate.py", name)
    assert output.count("the largest difference") == 3


@needs_torch
def test_a_step_in_pytorch_lowers_the_loss_and_loads_back(network, tmp_path):
    out = tmp_path / "trained.safetensors"
    output = run(sys.executable, ROOT / "examples/torch_train.py", CHUNK, out)
    before, after = output.split("\n")[0].split(":")[1].split(", and then")
    assert float(after) < float(before)
    trained = ouzel.Network(out, backend="cpu").evaluate("startpos").wdl
    assert 0 < np.abs(trained - network.evaluate("startpos").wdl).max() < 0.1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_process_may_drop_its_parents_batches(network):
    batches = network.batches(CHUNK, 8)
    if (child := os.fork()) == 0:
        del batches
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    assert len(next(batches).wdl) == 8
