import gzip
import io
import tarfile
import zipfile
from collections import Counter
from pathlib import Path

import pytest
from corpus_pieces import get_split_paths, make_groove_files, read_tree, write_tree

import midifaithful as mf

CASES = Path(__file__).parent / "cases"


def make_zip(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def make_tar(files, compression=""):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode=f"w:{compression}") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


@pytest.mark.parametrize(("name", "piece_count"), [("corpus.tar", 12), ("half_unpacked", 22)])
def test_all_pieces_in_archives_are_found(name, piece_count, run_mf):
    assert len(get_split_paths(mf.open_corpus(CASES / name))) == piece_count
    assert run_mf("verify", CASES / name, "--json").json()["identical"] == piece_count


@pytest.mark.parametrize("compression", ["", "gz", "bz2", "xz"])
def test_tar_and_directory_build_identical_datasets(tmp_path, compression, run_mf):
    files = make_groove_files(f"a/{number}.mid" for number in range(12))
    (archive := tmp_path / "midi").write_bytes(
        make_tar(files | {"a/._0.mid": b"x", "a/notes.txt": b"x"}, compression)
    )
    assert run_mf("tokenize", archive, "-o", tmp_path / "one").status == 0
    mf.build_dataset(write_tree(tmp_path / "unpacked/midi", files), tmp_path / "other")
    assert read_tree(tmp_path / "one") == read_tree(tmp_path / "other")


def test_archives_nest_to_depth_three_and_non_midi_files_are_counted(tmp_path):
    a, b, c, d, e = make_groove_files("abcde").values()
    deepest = make_zip({"c.mid": c, "deep.zip": make_zip({"d.mid": d})})
    files = {
        "x.zip": make_zip({"a.mid": a, "y.tgz": make_tar({"b.mid": b, "z.zip": deepest}, "gz")})
    }
    files |= {
        "e.mid.gz": gzip.compress(e),
        "s.mxl": b"x",
        "t.7z": b"x",
        "cut.tar": make_tar({"f.mid": a})[:700],
    }
    manifest = mf.build_dataset(write_tree(tmp_path / "midi", files), tmp_path / "set")
    assert sorted(get_split_paths(mf.open_corpus(tmp_path / "set"))) == [
        *("e.mid", "x.zip/a.mid", "x.zip/y.tgz/b.mid", "x.zip/y.tgz/z.zip/c.mid")
    ]
    causes = {file["path"]: file["cause"] for file in manifest["skipped"]}
    assert {"t.7z", "cut.tar/f.mid"} < set(causes)
    assert "too deep" in causes["x.zip/y.tgz/z.zip/deep.zip"]
    assert manifest["left_out"] == {".mxl": 1}


def test_archive_members_that_are_already_extracted_are_not_duplicated(tmp_path):
    files = make_groove_files(["a.mid", "b.mid"])
    directory = write_tree(tmp_path, {"all/a.mid": files["a.mid"], "all.zip": make_zip(files)})
    assert sorted(get_split_paths(mf.open_corpus(directory))) == ["all.zip/b.mid", "all/a.mid"]


def test_truncated_tar_is_rejected(tmp_path):
    (tmp_path / "a.tgz").write_bytes(
        make_tar(make_groove_files(f"{n}.mid" for n in range(99)), "gz")[:-999]
    )
    with pytest.raises(mf.DatasetError, match=r"a\.tgz: this archive cannot be read completely"):
        mf.open_corpus(tmp_path / "a.tgz")


def test_source_names_prefix_paths_and_can_declare_splits(tmp_path, run_mf):
    first, second, third = make_groove_files("abc").values()
    write_tree(
        tmp_path, {"train/1.mid": first, "test.zip": make_zip({"1.mid": second}), "c.mid": third}
    )
    sources = [tmp_path / name for name in ("train", "test.zip", "c.mid")]
    assert "from folder names" in run_mf("tokenize", *sources, "-o", tmp_path / "set").out
    assert get_split_paths(mf.open_corpus(tmp_path / "set")) == {
        "train/1.mid": "train", "c.mid": "validation", "test.zip/1.mid": "test"
    }  # fmt: skip


def test_split_directories_match_by_prefix():
    splits = get_split_paths(mf.open_corpus(CASES / "giga"))
    assert all(path.startswith(split) for path, split in splits.items())


@pytest.mark.parametrize("directories", [["deep/er/Valid"], ["Valid"], ["Train", "Test Dept"]])
def test_isolated_directory_or_artist_name_declares_no_split(tmp_path, directories):
    names = [f"{directory}/{n}.mid" for directory in [*directories, *range(30)] for n in range(2)]
    corpus = mf.open_corpus(write_tree(tmp_path, make_groove_files(names)))
    assert corpus.manifest["split_method"]["from"] == {"content": len(names)}


def test_split_options_override_drawn_splits_but_not_declared_ones(tmp_path):
    names = [f"{n % 20}/{n}.mid" for n in range(200)]
    mf.build_dataset(write_tree(tmp_path / "midi", make_groove_files(names)), tmp_path / "set")
    for source in ("midi", "set"):
        options = {"group_by": "folder", "split": "50,50,0"}
        mf.build_dataset(tmp_path / source, tmp_path / f"{source}2", **options)
        splits = get_split_paths(mf.open_corpus(tmp_path / f"{source}2"))
        assert len({(path.split("/")[0], split) for path, split in splits.items()}) == 20
        assert Counter(splits.values()).keys() == {"train", "validation"}
        assert 50 < Counter(splits.values())["train"] < 150
    mf.build_dataset(CASES / "giga", tmp_path / "giga")
    kept = mf.build_dataset(tmp_path / "giga", tmp_path / "kept", split="50,25,25")
    drawn = mf.build_dataset(tmp_path / "giga", tmp_path / "drawn", resplit=True)
    assert [*kept["split_method"]["from"], *drawn["split_method"]["from"]] == ["dataset", "content"]
    with pytest.raises(mf.SettingsError, match="choose from folder"):
        mf.build_dataset(tmp_path / "midi", tmp_path / "no", group_by="artist")
