"""Tests on real corpora. mido is slow, so it checks a sample unless MF_ALL_FILES=1."""

import io
import os
import zipfile

import mido
import numpy as np
import pytest
from midi_bytes import EVENT_BY_STATUS, has_same_music, list_timed_rows

import midifaithful as mf
from midifaithful.codec.limits import MIDI_SUFFIXES

NOT_MIDI = {"test-empty-file.mid", "test-not-a-midi-file.mid"}
ALL_FILES = os.environ.get("MF_ALL_FILES") == "1"


@pytest.fixture(scope="module")
def files(corpora):
    paths = [path for path in sorted(corpora.rglob("*")) if path.suffix.lower() in MIDI_SUFFIXES]
    named_files = [(path.name, path.read_bytes()) for path in paths if path.name not in NOT_MIDI]
    for path in corpora.glob("*.zip"):
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if name.endswith(".midi")]
            named_files += [(name, archive.read(name)) for name in names]
    assert named_files
    return named_files


def parse_rows_with_mido(data):
    rows, end = [], 0
    for track in mido.MidiFile(file=io.BytesIO(data)).tracks:
        time = 0
        for message in track:
            time += message.time
            rows += [(time, *row) for row in convert_message(message)]
        end = max(end, time)
    return [*sorted(rows, key=lambda row: row[0]), (end, 11, 0, 0, 0)]


def convert_message(message):
    """Return the (event, data1, data2, channel) rows of a mido message."""
    if message.type == "set_tempo":
        coarse, fine = divmod(message.tempo, 1024)
        return [(7, *divmod(coarse, 128), 0)] + [(8, *divmod(fine, 8), 0)] * (fine > 0)
    if message.type == "time_signature":
        return [(9, message.numerator, message.denominator.bit_length() - 1, 0)]
    if message.type == "key_signature":
        sharps, minor = message.bytes()[-2:]
        return [(10, (sharps + 7) % 256, minor, 0)]
    if message.is_meta or message.type == "sysex":
        return []
    status, data1, data2 = [*message.bytes(), 0][:3]
    is_note_off = message.type == "note_on" and data2 == 0
    return [(1 if is_note_off else EVENT_BY_STATUS[status & 0xF0], data1, data2, message.channel)]


def test_every_file_round_trips_byte_for_byte(files):
    assert [name for name, data in files if mf.detokenize(mf.tokenize(data)) != data] == []


def test_rows_match_mido_messages(files):
    compared_count = 0
    for name, data in files if ALL_FILES else [file for file in files if len(file[1]) < 4e4][::12]:
        tokens = mf.tokenize(data)
        if all("outside any track" in line for line in tokens.repairs):
            tokens.channel %= 16
            assert list_timed_rows(tokens) == parse_rows_with_mido(data), name
            compared_count += 1
    assert compared_count > len(files) / 30


def test_rows_without_layout_keep_the_music_and_pitches_are_stored_once(files):
    for name, data in files[:: 1 if ALL_FILES else 15]:
        tokens = mf.tokenize(data)
        assert has_same_music(mf.tokenize(mf.detokenize(tokens[:])), tokens), name
        tokens.data1[tokens.event <= 1] ^= 1
        changed = np.frombuffer(mf.detokenize(tokens), np.uint8) != np.frombuffer(data, np.uint8)
        assert changed.sum() == (tokens.event <= 1).sum(), name
