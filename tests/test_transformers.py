"""The vocabulary and the dataset with the `generate`, `Trainer` and tokenizer of transformers."""

import json
import pickle

import numpy as np
import pytest
import torch
import transformers
from songs import make_song, make_song_file
from torch.utils.data import DataLoader

import midifaithful as mf
from midifaithful.corpus.loader import WindowDataset
from midifaithful.tokens.transforms import Augmentation
from midifaithful.vocabulary.table import EVENT

VOCABULARY = mf.Vocabulary()
PIECE = mf.tokenize(make_song_file(make_song(3, 2)))
PIECE_IDS = VOCABULARY.encode(PIECE).tolist()
END_ROW_ID = EVENT + 128 * mf.Event.END


@pytest.fixture
def model():
    torch.manual_seed(0)
    special_ids = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    sizes = {"vocab_size": len(VOCABULARY), "n_embd": 8, "n_layer": 1, "n_head": 1}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, **special_ids)).eval()


def generate_ids(model, prompt_ids, **options):
    """Return the new ids of two samples that continue `prompt_ids`."""
    output = model.generate(
        torch.tensor([prompt_ids] * 2),
        logits_processor=[VOCABULARY.logits_processor()],
        **{"do_sample": True, "max_new_tokens": 20} | options,
    )
    return output[:, len(prompt_ids) :].tolist()


def test_complete_piece_as_prompt_is_continued(model):
    for new_ids in generate_ids(model, PIECE_IDS):
        assert VOCABULARY.pad_id not in new_ids
        continued = VOCABULARY.decode(PIECE_IDS + new_ids, repair=True)
        assert len(continued) > len(PIECE) + 3
        assert (continued.event == mf.Event.END).nonzero()[0].tolist() == [len(continued) - 1]
        assert (continued.stack()[: len(PIECE) - 1] == PIECE.stack()[:-1]).all()


@pytest.mark.parametrize("prefix", [[], [VOCABULARY.start_id]])
def test_context_without_header_is_continued(model, prefix):
    for new_ids in generate_ids(model, prefix + PIECE_IDS[10:40]):
        assert len(VOCABULARY.decode(new_ids)) > 3
    processor, scores = VOCABULARY.logits_processor(), torch.zeros(1, len(VOCABULARY))
    for index in range(4, len(PIECE_IDS)):
        context = torch.tensor([prefix + PIECE_IDS[index - 4 : index]])
        assert processor(context, scores)[0, PIECE_IDS[index]] == 0


@pytest.mark.parametrize("prompt_ids", [PIECE_IDS[:30], PIECE_IDS[:-1]])
def test_min_new_tokens_postpones_the_end_row(model, prompt_ids):
    bias = [[[END_ROW_ID], 100.0]]
    for new_ids in generate_ids(model, prompt_ids, min_new_tokens=10, sequence_bias=bias):
        assert 10 <= new_ids.index(END_ROW_ID) == new_ids.index(VOCABULARY.end_id) - 1


def test_forced_eos_token_ends_an_incomplete_row(model):
    options = {"max_new_tokens": 1, "forced_eos_token_id": VOCABULARY.end_id}
    assert generate_ids(model, PIECE_IDS[:2], **options) == [[VOCABULARY.end_id]] * 2


def test_trainer_batches_a_window_dataset_once(model, tmp_path):
    shapes = []
    model.register_forward_pre_hook(
        lambda _module, _args, inputs: shapes.append(inputs["input_ids"].shape), with_kwargs=True
    )
    options = {"length": 32, "augmentation": Augmentation(), "vocabulary": VOCABULARY}
    arguments = transformers.TrainingArguments(
        tmp_path, max_steps=2, per_device_train_batch_size=3, save_strategy="no", use_cpu=True
    )
    VOCABULARY.save(tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    for collator in (None, transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)):
        dataset = WindowDataset([PIECE], **options)
        transformers.Trainer(model, arguments, collator, dataset).train()
    assert shapes == [(3, 32)] * 4
    loader = DataLoader(WindowDataset([PIECE], batch_size=5, **options), batch_size=None)
    assert next(iter(loader))["input_ids"].shape == (5, 32)


def test_added_tokens_survive_load_and_save_and_decode_to_no_row(tmp_path):
    VOCABULARY.save(tmp_path / "original")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "original")
    tokenizer.add_tokens(["<jazz>"])
    tokenizer.add_tokens(["<rock>"], special_tokens=True)
    tokenizer.save_pretrained(tmp_path / "extended")
    loaded = pickle.loads(pickle.dumps(mf.Vocabulary.load(tmp_path / "extended")))
    jazz_id, rock_id = tokenizer.convert_tokens_to_ids(["<jazz>", "<rock>"])
    assert len(loaded) == len(tokenizer) == len(VOCABULARY) + 2
    assert [loaded.name(jazz_id), loaded.name(rock_id)] == ["<jazz>", "<rock>"]
    decoded = loaded.decode([jazz_id, *PIECE_IDS[:9], rock_id, *PIECE_IDS[9:], -100, -100])
    assert np.array_equal(decoded.stack(), PIECE.stack())
    with pytest.raises(mf.TokenError, match=f"id {rock_id + 1} is outside the range"):
        loaded.decode([rock_id + 1])

    loaded.save(tmp_path / "saved")
    reopened = transformers.AutoTokenizer.from_pretrained(tmp_path / "saved")
    assert reopened.get_vocab() == tokenizer.get_vocab()
    path = tmp_path / "saved" / "tokenizer.json"
    contents = json.loads(path.read_bytes())
    del contents["added_tokens"][-2]
    path.write_text(json.dumps(contents))
    with pytest.raises(mf.DatasetError, match=f"no valid entry for id {jazz_id}"):
        mf.Vocabulary.load(tmp_path / "saved")
