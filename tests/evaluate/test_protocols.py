import pytest

from tilescore.datasets.protocols import parse_settings, read_protocol
from tilescore.errors import InvalidProtocol

TEXT = "# cratère\r\nextends: terrain-metric\r\nmin_depth: 1e-3\r\nsun: [045, 090]\r\n"


def test_a_preset_stays_a_name_even_beside_a_file_of_that_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "nyu").touch()

    assert read_protocol("nyu") == "nyu"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(tmp_path, encoding):
    (tmp_path / "p.yaml").write_bytes(TEXT.encode(encoding))

    assert read_protocol(str(tmp_path / "p.yaml")) == {
        "extends": "terrain-metric",
        "min_depth": 0.001,
        "sun": [45, 90],
    }


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (None, "cannot be read"),
        (b"", "key: value"),
        (b"align: none\nalign: affine", "line 2: align is given twice"),
        (b"metrics:\n\t- rmse", "line 2"),
        (b"a: !!python/name:os.getcwd", "not valid YAML"),
        (TEXT.encode("cp1252"), "UTF-8"),
    ],
)
def test_bad_files_are_refused_with_their_cause(tmp_path, data, cause):
    if data is not None:
        (tmp_path / "p.yaml").write_bytes(data)

    with pytest.raises(InvalidProtocol, match=cause):
        read_protocol(tmp_path / "p.yaml")


def test_settings_are_yaml():
    settings = parse_settings(["a=1e-3", "b = [1, 2.5E2]", "c=none", "d=null", "e=x=y", "f=-.5"])

    assert settings == {"a": 0.001, "b": [1, 250], "c": "none", "d": None, "e": "x=y", "f": -0.5}


@pytest.mark.parametrize("assignment", ["align", "=1", "align=", "sun=[1,"])
def test_bad_settings_are_refused(assignment):
    with pytest.raises(InvalidProtocol, match="The setting"):
        parse_settings([assignment])
