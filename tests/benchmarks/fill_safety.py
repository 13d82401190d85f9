"""Checks the properties of one-bar fills on real songs, with mido as the reader.

PYTHONPATH=tests python tests/benchmarks/fill_safety.py ZIP [SONG_COUNT [JOBS_PER_SONG [SEED]]]
"""

import sys
import zipfile
from collections import Counter

import numpy as np
import torch
from fill_properties import JOBS, check_fill, choose_options, read_events

import midifaithful as mf


def read_songs(path, random):
    """Yield the name and bytes of each file that has notes and that mido opens, shuffled."""
    with zipfile.ZipFile(path) as archive:
        for name in random.permutation([name for name in archive.namelist() if ".mid" in name]):
            data = archive.read(name)
            try:
                read_events(data)
            except Exception:  # mido raises many types for a damaged file.
                continue
            if len(mf.tokenize(data).notes()):
                yield name, data


def main(path, song_count=300, jobs_per_song=2, seed=0):
    torch.set_num_threads(1)
    model, outcomes = mf.load_model("starter", device="cpu"), Counter()
    songs = read_songs(path, np.random.default_rng(seed))
    for index, (name, data) in zip(range(song_count), songs, strict=False):
        for job in np.roll(JOBS, -index)[:jobs_per_song].tolist():
            options = choose_options(data, job, np.random.default_rng([seed, index]))
            try:
                check_fill(data, model.fill(data, **options)[0], **options)
                outcomes[job, "passed"] += 1
            except Exception as error:
                is_rejected = isinstance(error, mf.SettingsError | mf.TokenError)
                outcomes[job, "refused" if is_rejected else "failed"] += 1
                print(name, options, repr(error), flush=True)
    for (job, outcome), count in sorted(outcomes.items()):
        print(job, outcome, count)
    return any(outcome == "failed" for _, outcome in outcomes)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], *map(int, sys.argv[2:])))
