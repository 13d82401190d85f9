import pytest

import midifaithful as mf
from midifaithful.corpus.build import build_dataset


@pytest.mark.parametrize(
    ("command", "source", "option"),
    [
        ("show", "song.mid", "--png"),
        ("show", "song.mid", "--wav"),
        ("compare", "song.mid", "--png"),
        ("detokenize", "song.json", "-o"),
        ("detokenize", "dataset", "-o"),
        ("slice", "dataset", "-o"),
    ],
)
def test_force_does_not_overwrite_the_source(tmp_path, cases, run_mf, command, source, option):
    def read_all_files():
        return {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}

    (tmp_path / "song.mid").write_bytes((cases / "plain_format1.mid").read_bytes())
    mf.save_tokens(mf.tokenize(tmp_path / "song.mid"), tmp_path / "song.json")
    build_dataset(tmp_path / "song.mid", tmp_path / "dataset")
    (tmp_path / "link").symlink_to(source)
    before = read_all_files()
    result = run_mf(command, tmp_path / source, option, tmp_path / "link", "--force")
    assert result.status == 1
    assert "is the source" in result.err
    assert read_all_files() == before


@pytest.mark.parametrize("command", [(), ("tokenize",), ("study",), ("study", "counts")])
def test_help_shows_no_metavar_for_flags(run_mf, command):
    out = run_mf(*command, "--help").out
    assert "Show this message" in out
    assert "<bool>" not in out
