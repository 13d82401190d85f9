"""Trains one small GPT-2 for the same steps on the flat ids and on MidiTok's tuned REMI.

python tests/benchmarks/gpt2.py DATASET

Tuned REMI has over 80,000 tokens, so every model predicts only those that its training pieces use
twice, and an escape. An escaped token costs the escape and a uniform choice among all the others.
"""

import math
import sys

import numpy as np
import torch
from transformers import GPT2Config, GPT2LMHeadModel

import midifaithful as mf
from midifaithful.studies.compare.adapters import TOKENIZER_NAME, Grid, create_adapter

STEPS = 400
BATCH_SIZE = 8
CONTEXT = 512
TRAIN_PIECES = 150
SCORED_PIECES = 12


def sample_files(split, count):
    """Return the bytes of up to `count` evenly spaced pieces of `split`."""
    indexes = set(np.linspace(0, len(split) - 1, count).astype(int))
    pieces = (record.tokens for index, record in enumerate(split.records()) if index in indexes)
    return [mf.detokenize(piece) for piece in pieces if not piece.repairs]  # MidiTok rejects those.


def measure_bits(train, held_out, size):
    """Train on the ids `train`, and return the code length of `held_out` among `size` ids."""
    frequent_ids = np.flatnonzero(np.bincount(train, minlength=size) > 1)
    compact_ids = np.zeros(size, int)
    compact_ids[frequent_ids] = 1 + np.arange(len(frequent_ids))
    train, held_out = torch.from_numpy(compact_ids[train]), torch.from_numpy(compact_ids[held_out])
    torch.manual_seed(0)
    no_dropout = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0)
    config = GPT2Config(
        vocab_size=len(frequent_ids) + 1,
        n_positions=CONTEXT,
        n_embd=128,
        n_layer=2,
        n_head=2,
        **no_dropout,
    )
    model = GPT2LMHeadModel(config)
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3, betas=(0.9, 0.98))
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda n: min((n + 1) / 30, 1 - n / STEPS)
    )

    def compute_nats(windows):
        logits = model(windows[:, :-1]).logits.flatten(0, 1)
        return torch.nn.functional.cross_entropy(logits, windows[:, 1:].flatten(), reduction="sum")

    for starts in torch.randint(len(train) - CONTEXT, (STEPS, BATCH_SIZE, 1)):
        (
            compute_nats(train[starts + torch.arange(CONTEXT + 1)]) / (BATCH_SIZE * CONTEXT)
        ).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
    with torch.no_grad():
        starts = range(0, len(held_out) - 1, CONTEXT)
        total = sum(
            compute_nats(held_out[None, start : start + CONTEXT + 1]).item() for start in starts
        )
    return total / math.log(2) + (held_out == 0).sum().item() * math.log2(size - len(frequent_ids))


def main(src):
    corpus = mf.open_corpus(src)
    train = sample_files(corpus.training_split(), TRAIN_PIECES)
    held_out = sample_files(corpus.split("validation"), SCORED_PIECES)
    note_count = sum(len(mf.tokenize(data).notes()) for data in held_out)
    remi = create_adapter("REMI", "tuned", Grid.from_pieces(map(mf.tokenize, train + held_out)), [])

    def encode_remi(data):
        return [token for track in remi.encode(data)[0][0] for token in (1, *track.ids)]

    encoders = {"tuned REMI": (encode_remi, len(remi.tokenizer))}
    for name, vocabulary in (("plain", mf.Vocabulary()), ("merged", mf.Vocabulary.train(corpus))):
        encoders[f"{TOKENIZER_NAME}, {name}"] = vocabulary.encode, len(vocabulary)
    for name, (encode, size) in encoders.items():
        ids = (np.concatenate([*map(encode, files)]).astype(int) for files in (train, held_out))
        print(f"{name}: {measure_bits(*ids, size) / note_count:.2f} bits per note", flush=True)
    for run in sys.argv[2:]:
        model = mf.load_model(run)
        bits = sum(model.score(data).bits for data in held_out)
        print(f"{run}: {bits / note_count:.2f} bits per note")


if __name__ == "__main__":
    main(sys.argv[1])
