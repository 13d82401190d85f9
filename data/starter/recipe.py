"""Train the starter model, and write its weights beside this file.

python data/starter/recipe.py open-music.zip open-pop.zip WORK

The runs are kept in the directory WORK, and the same command resumes after an interruption.
"""

import csv
import logging
import sys
import zipfile
from pathlib import Path
from typing import Any

import torch

import midifaithful as mf
from midifaithful.training.checkpoint import BEST_FILE, LAST_FILE, load_checkpoint

SHARED_SETTINGS: dict = {"labels": "collection", "weights": "weight", "dropout": 0}
PRETRAINING_SETTINGS: dict = {"preset": "tiny", "controls": False, "events": 66_000_000}
FINE_TUNING_SETTINGS: dict = {"controls": True, "learning_rate": 0.003, "events": 6_000_000}
COLLECTION_WEIGHTS = {
    "freedoom": 3,
    "freedoom-attic": 3,
    "cc0-midis": 4,
    "easyrpg-rtp": 4,
    "keynata": 3,
    "js-fakes": 2,
    "openscore-lieder": 1,
    "openscore-quartets": 0.5,
    "groove": 0.5,
}


def write_metadata_table(archives: list[str], table: Path) -> None:
    """Write each MIDI file's collection, which is its second path component, and its weight."""
    table.parent.mkdir(parents=True, exist_ok=True)
    with table.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(("file", "collection", "weight"))
        for archive in archives:
            with zipfile.ZipFile(archive) as zip_file:
                for name in zip_file.namelist():
                    if name.lower().endswith((".mid", ".midi")):
                        collection = name.split("/")[1]
                        writer.writerow((name, collection, COLLECTION_WEIGHTS[collection]))


def train_stage(archives: list[str], directory: Path, split: str, **settings: Any) -> Path:
    """Build a dataset and train on it in `directory`, or resume there. Return the run."""
    dataset, table, run = directory / "dataset", directory / "labels.csv", directory / "run"
    if not dataset.is_dir():
        write_metadata_table(archives, table)
        mf.build_dataset(archives, dataset, table, split=split, resplit=True)
    if (run / LAST_FILE).is_file():
        print(mf.train(dataset, run, resume=True))
    else:
        print(mf.train(dataset, run, **SHARED_SETTINGS, **settings))
    return run


def train_starter(music_archive: str, pop_archive: str, work_directory: str) -> None:
    """Pretrain, fine-tune with controls, and export the best checkpoint in half precision."""
    pretrained = train_stage(
        [music_archive], Path(work_directory, "pretraining"), "94,6,0", **PRETRAINING_SETTINGS
    )
    run = train_stage(
        [music_archive, pop_archive],
        Path(work_directory, "fine-tuning"),
        "96,4,0",
        init=pretrained,
        **FINE_TUNING_SETTINGS,
    )
    load_checkpoint(run).save(Path(__file__).with_name(BEST_FILE), torch.float16)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    train_starter(*sys.argv[1:])
