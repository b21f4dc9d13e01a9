"""Encodings and suspicions on the command line."""

import json

import numpy as np
import pytest

from tests.cli.test_cli import PROTOCOL, as_json, invoke
from tests.service.terrain import npy, unique, write
from tests.service.test_encodings import FLIPPED, HILLS, KILOMETRES, files


@pytest.fixture
def truth(tmp_path):
    return write(tmp_path / "truth", files())


@pytest.fixture
def served(embedded, monkeypatch):
    monkeypatch.setenv("TILESCORE_URL", embedded.url)
    monkeypatch.setenv("TILESCORE_TOKEN", embedded.token)


def test_score_prints_its_results_and_exits_2_until_the_files_are_explained(tmp_path, truth):
    command = ["score", write(tmp_path / "made", KILOMETRES), truth, *PROTOCOL]

    suspected = invoke(*command, "--json", status=2)
    explained = as_json(*command, "--encoding", "scale=1000", "--encoding", "offset=-1")

    assert json.loads(suspected.stdout)["suspicions"][0]["code"] == "scale"
    assert "--encoding" in suspected.stderr
    assert explained["metrics"]["rmse"]["value"] == pytest.approx(1, abs=1e-3)


def test_score_exits_2_for_a_failed_tile_but_not_for_a_missing_one(tmp_path, truth):
    made = write(tmp_path / "made", {"a.npy": npy(HILLS["a"] + 1)})
    assert "No prediction" in invoke("score", made, truth, *PROTOCOL).stderr

    write(made, {"b.npy": npy(np.nan * HILLS["b"])})
    failed = invoke("score", made, truth, *PROTOCOL, status=2)

    assert "rmse" in failed.stdout
    assert "leave them out: b." in failed.stderr


def test_a_reference_encoding_lets_suspect_references_in(tmp_path, served):
    filled = files(lambda heights: np.where(np.arange(64) < 5, -9999, heights))
    truth, made = write(tmp_path / "truth", filled), write(tmp_path / "made", files())

    for command in (["score", made, truth], ["benchmark", "create", unique(), truth]):
        assert "9999" in invoke(*command, *PROTOCOL, status=2).stderr
        invoke(*command, *PROTOCOL, "--reference-encoding", "nodata=-9999")


def test_a_suspected_run_exits_2_and_is_accepted_without_an_upload(tmp_path, truth, served):
    bench = as_json("benchmark", "create", unique(), truth, *PROTOCOL)["name"]
    model = ["--benchmark", bench, "--model", "m", "--version", "1", "--wait", "--id"]

    suspected = invoke("submit", write(tmp_path / "made", FLIPPED), *model, status=2)
    run = suspected.stdout.strip()
    accepted = invoke("rescore", run, "--encoding", "accept=flipped", "--wait").stdout

    assert f"tilescore rescore {run}" in suspected.stderr
    assert as_json("run", run)["suspicions"][0]["message"] in suspected.stderr
    assert 'Encoding: accept=["flipped"]' in accepted
    assert as_json("leaderboard", bench)["items"][0]["rank"] == 1
    assert 'm 1 is read with accept=["flipped"]' in invoke("leaderboard", bench).stdout
    invoke("rescore", "--benchmark", bench, "--encoding", "scale=2", status=2)


def test_a_layer_that_is_declared_an_input_gets_no_warning(tmp_path, served):
    layers = {f"{layer}/a.npy": npy(HILLS["a"]) for layer in ("reference", "coarse")}
    command = ["benchmark", "create", unique(), write(tmp_path, layers), *PROTOCOL]

    assert "coarse" in invoke(*command).stderr
    assert invoke(*command, "--input", "coarse").stderr == ""


def test_a_gate_tells_of_a_suspicion_once(tmp_path, truth, served):
    bench = as_json("benchmark", "create", unique(), truth, *PROTOCOL)["name"]
    model = ["--benchmark", bench, "--model", "m", "--version", "1", "--id"]
    run = invoke("submit", write(tmp_path / "made", FLIPPED), *model).stdout.strip()
    policy = write(tmp_path, {"gate.yaml": b"rules: [{metric: rmse, min: 0, max: 1}]"})

    printed = invoke("gate", run, "--policy", policy / "gate.yaml", status=1).output

    assert printed.count(as_json("run", run)["suspicions"][0]["message"]) == 1
