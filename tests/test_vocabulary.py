import io
import json
import zipfile
from collections import Counter

import datasets
import mido
import numpy as np
import pytest
import torch
from corpus_pieces import get_split_paths, read_tree, write_tree
from songs import make_song, make_song_file, make_tokens

import midifaithful as mf
from midifaithful.corpus.loader import WindowDataset
from midifaithful.tokens.events import FIELD_SIZES
from midifaithful.tokens.row_columns import CHANNEL, DELTA_TICKS
from midifaithful.tokens.transforms import Augmentation


@pytest.fixture(scope="module")
def merged_vocabulary():
    return mf.Vocabulary.train([make_tokens(make_song(seed)) for seed in range(9)], size=5900)


@pytest.fixture(params=["plain", "merged"])
def vocabulary(request, merged_vocabulary):
    return merged_vocabulary if request.param == "merged" else mf.Vocabulary()


def assert_round_trips(vocabulary, tokens):
    decoded = vocabulary.decode(vocabulary.encode(tokens))
    assert decoded.ppq == tokens.ppq
    assert np.array_equal(decoded.stack(), tokens.stack())


@pytest.mark.parametrize("seed", range(12))
def test_random_rows_round_trip(vocabulary, seed):
    rng = np.random.default_rng(seed)
    rows = rng.integers(0, FIELD_SIZES, (500, 6))
    rows[:, DELTA_TICKS] >>= rng.integers(0, 40, 500)
    is_typical = rng.random(500) < seed / 11
    rows[is_typical] = rng.integers(0, [2, 40, 3, 2, 1, 4], (is_typical.sum(), 6))
    rows[is_typical, CHANNEL] *= 9
    rows[is_typical, DELTA_TICKS] *= 60
    for ppq in (1, 96, 100, 480, 32767):
        assert_round_trips(vocabulary, mf.Tokens.from_stack(rows[: 45 * seed], ppq))


def test_real_files_round_trip(vocabulary, corpora):
    with zipfile.ZipFile(corpora / "lakh-songs.zip") as archive:
        for name in [name for name in archive.namelist() if name.endswith(".mid")][::40]:
            assert_round_trips(vocabulary, mf.tokenize(archive.read(name)))


def test_any_ids_decode_to_a_file_that_mido_reads(vocabulary):
    for seed in range(10):
        ids = np.random.default_rng(seed).integers(len(vocabulary), size=200 * seed)
        for repair in (False, True):
            data = mf.detokenize(vocabulary.decode(ids, repair=repair))
            assert mido.MidiFile(file=io.BytesIO(data)).type == 1
        assert mf.tokenize(data).notes().released.all()
    with pytest.raises(mf.TokenError, match="id -1 is outside the range"):
        vocabulary.decode([5, -1])


def test_plain_ids_are_stable_and_have_unique_names():
    vocabulary = mf.Vocabulary()
    rows = [[0, 60, 80, 1, 0, 480], [5, 64, 127, 1, 0, 7], [1, 60, 0, 1, 0, 2000]]
    ids = vocabulary.encode(mf.Tokens.from_stack(rows))
    assert ids.tolist() == [1, 6, 355, 1501, 1574, 1889, 5083, 395, 3492, 1413, 1364, 4939, 2]
    assert [vocabulary.name(token_id) for token_id in ids[3:7]] == [
        "at beat 2",
        "channel 1",
        "note on C4",
        "value 80",
    ]
    assert (
        len({vocabulary.name(token_id) for token_id in range(len(vocabulary))})
        == len(vocabulary)
        <= 8192
    )


def test_a_saved_vocabulary_loads_in_mf_and_in_transformers(vocabulary, tmp_path):
    from transformers import AutoTokenizer

    vocabulary.save(tmp_path)
    ids = vocabulary.encode(make_tokens(make_song(20)))
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    assert np.array_equal(mf.Vocabulary.load(tmp_path).encode(make_tokens(make_song(20))), ids)
    assert len(tokenizer) == len(vocabulary)
    assert (tokenizer.pad_token_id, tokenizer.bos_token_id, tokenizer.eos_token_id) == (0, 1, 2)
    assert tokenizer.encode(tokenizer.decode(ids[:99])) == ids[:99].tolist()
    tokenizer.save_pretrained(tmp_path / "again")
    assert len(mf.Vocabulary.load(tmp_path / "again")) == len(vocabulary)
    config = tmp_path / "tokenizer_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"midifaithful_vocabulary": 2}))
    with pytest.raises(mf.DatasetError, match="upgrade"):
        mf.Vocabulary.load(tmp_path)


def test_merges_shorten_unseen_music(merged_vocabulary):
    tokens = make_tokens(make_song(50))
    assert len(merged_vocabulary.encode(tokens)) < len(mf.Vocabulary().encode(tokens)) / 2


@pytest.mark.parametrize("options", [["--length", 32], ["--length", 200, "--merges-to", 5600]])
def test_windows_contain_every_row_once_and_decode_independently(tmp_path, run_mf, options, cases):
    files = {f"{seed}.mid": make_song_file(make_song(seed, 8)) for seed in range(9)}
    files["song.mid"] = (cases.parent.parent / "data/demo/song.mid").read_bytes()
    source, out = write_tree(tmp_path / "midi", files), tmp_path / "ids"
    assert run_mf("ids", source, "-o", out, *options).status == 0
    vocabulary, decoded_rows = mf.Vocabulary.load(out), {name: [] for name in files}
    expected_splits = get_split_paths(mf.open_corpus(source))
    for name, split in datasets.load_dataset(str(out), cache_dir=str(tmp_path / "cache")).items():
        assert {expected_splits[path] for path in split["path"]} == {name}
        for window in split:
            assert len(window["input_ids"]) <= options[1]
            assert window["offset"] == len(decoded_rows[window["path"]])
            rows = vocabulary.decode(window["input_ids"]).stack()
            decoded_rows[window["path"]] += rows[-window["rows"] :].tolist()
    assert decoded_rows == {
        name: mf.tokenize(data).stack().tolist() for name, data in files.items()
    }
    assert run_mf("detokenize", out, "-o", tmp_path / "back").status == 0
    assert all(
        mf.tokenize(data).notes().released.all() for data in read_tree(tmp_path / "back").values()
    )
    assert run_mf("ids", source, "-o", out, "--force").status == 0
    assert "holds ids" in run_mf("show", out).err


def test_the_pytorch_dataset_gives_the_ids_of_its_augmented_rows(merged_vocabulary):
    pieces = [make_tokens(make_song(seed)) for seed in range(3)]
    options = {"length": 64, "augmentation": Augmentation(), "vocabulary": merged_vocabulary}
    batch = WindowDataset(pieces, **options).batch(0)
    for ids, rows in zip(batch["input_ids"], batch["rows"].tolist(), strict=True):
        decoded = merged_vocabulary.decode(ids).stack().tolist()
        assert any(
            decoded[start:] == rows[: len(decoded) - start] for start in range(len(decoded) - 9)
        )


def test_logits_processor_gives_well_formed_rows_for_random_scores(vocabulary):
    torch.manual_seed(0)
    processor, ids = vocabulary.logits_processor(), torch.ones((6, 1), dtype=torch.long)
    for _ in range(150):
        scores = processor(ids, torch.randn(6, len(vocabulary) + 7))
        ids = torch.cat([ids, scores.argmax(1, keepdim=True)], 1)
    for tokens in map(vocabulary.decode, ids):
        restored = mf.tokenize(mf.detokenize(tokens))
        assert (restored.event >= 9).sum() - 1 == np.isin(tokens.event, (9, 10)).sum()
        held_counts = Counter()
        for event, pitch, _, channel, _, _ in tokens.stack()[tokens.event <= 1].tolist():
            held_counts[channel, pitch] += -1 if event else 1
            assert held_counts[channel, pitch] >= 0
        assert tokens.tick.max() <= 8 * tokens.ppq
    song_ids = torch.from_numpy(vocabulary.encode(make_tokens(make_song(3, 2))))[None]
    for count in range(1, song_ids.shape[1]):
        assert (
            processor(song_ids[:, :count], torch.zeros(1, len(vocabulary)))[0, song_ids[0, count]]
            == 0
        )
