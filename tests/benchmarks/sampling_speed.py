"""New notes per CPU second in generation, beside a GPT-2 of equal size on MidiTok's REMI.

python tests/benchmarks/sampling_speed.py RUN DATASET

The GPT-2 is untrained, which does not change its speed. Its tokens count as notes at REMI's rate on
the same songs.
"""

import sys
import time
from collections import Counter
from itertools import islice

import miditok
import symusic
import torch
from transformers import GPT2Config, GPT2LMHeadModel

import midifaithful as mf

SONG_COUNT = 8
PROMPT_BARS = 24
GPT2_PROMPT_TOKENS, GPT2_NEW_TOKENS = 256, 500


def count_new_notes(pieces):
    return sum(int(piece.is_new[piece.notes().row].sum()) for piece in pieces)


def make_workloads(model):
    """Return functions that take a song, generate, and return the number of new notes."""

    def continue_song(song, samples=1):
        pieces = model.generate(prompt=song, prompt_bars=PROMPT_BARS, bars=8, samples=samples)
        return count_new_notes(pieces)

    def refill_part(song):
        notes = song.notes()
        track = Counter(notes.track.tolist()).most_common(1)[0][0]
        bars = PROMPT_BARS + 1, PROMPT_BARS + 4
        return count_new_notes(model.fill(song, bars=bars, tracks=[track + 1], samples=4))

    return {
        "continuation": continue_song,
        "continuation, 4 takes": lambda song: continue_song(song, 4),
        "added bass": lambda song: count_new_notes(model.fill(song, add=[33])),
        "4 takes of 4 bars of the busiest part": refill_part,
    }


def make_gpt2_workload(songs, parameter_count):
    """Return a workload for the GPT-2 of width 128 that is nearest to `parameter_count`."""
    remi = miditok.REMI(miditok.TokenizerConfig(use_programs=True))
    encoded = {id(song): remi(symusic.Score.from_midi(mf.detokenize(song))).ids for song in songs}
    notes_per_token = sum(len(song.notes()) for song in songs) / sum(map(len, encoded.values()))
    settings = {
        "vocab_size": len(remi),
        "n_embd": 128,
        "n_head": 2,
        "bos_token_id": 0,
        "eos_token_id": 0,
    }
    candidates = [GPT2LMHeadModel(GPT2Config(**settings, n_layer=count)) for count in range(1, 12)]
    gpt2 = min(candidates, key=lambda model: abs(model.num_parameters() - parameter_count)).eval()

    def continue_song(song):
        prompt = torch.tensor([encoded[id(song)][:GPT2_PROMPT_TOKENS]])
        limits = {"min_new_tokens": GPT2_NEW_TOKENS, "max_new_tokens": GPT2_NEW_TOKENS}
        gpt2.generate(prompt, do_sample=True, eos_token_id=0, pad_token_id=0, **limits)
        return GPT2_NEW_TOKENS * notes_per_token

    return continue_song


def is_usable(song):
    has_free_channel = len(set(song.notes().channel) - {9}) < 15
    return has_free_channel and not song.repairs and len(song.bars()) > 2 * PROMPT_BARS


def main(run, dataset):
    torch.set_num_threads(1)
    model = mf.load_model(run, device="cpu")
    records = islice(mf.open_corpus(dataset).split("validation").records(), 0, None, 7)
    songs = list(islice(filter(is_usable, (record.tokens for record in records)), SONG_COUNT + 1))
    parameter_count = sum(parameter.numel() for parameter in model.network.parameters())
    workloads = make_workloads(model) | {"GPT-2": make_gpt2_workload(songs, parameter_count)}
    for workload in workloads.values():
        workload(songs[0])
    note_counts, seconds = Counter(), Counter()
    for song in songs[1:]:
        for name, workload in workloads.items():
            start_time = time.process_time()
            note_counts[name] += workload(song)
            seconds[name] += time.process_time() - start_time
    for name in workloads:
        rate, mean_seconds = note_counts[name] / seconds[name], seconds[name] / SONG_COUNT
        print(f"{name}: {rate:,.0f} notes per second, {mean_seconds:.2f} s per call")


if __name__ == "__main__":
    main(*sys.argv[1:])
