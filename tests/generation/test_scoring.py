"""Per-note bits, checked against notes that the tests write themselves with mido."""

import io
import math
from collections import defaultdict
from typing import NamedTuple

import mido
import numpy as np
import pytest
import torch

import midifaithful as mf
from midifaithful.generation.scoring import score_piece
from midifaithful.model.config import ModelConfig
from midifaithful.model.music import MusicModel
from midifaithful.tokens import positions as bars
from midifaithful.tokens.note_alignment import NO_POSITION, align_notes
from midifaithful.tokens.views import VIEWS

PPQ = 220
"""At the default tempo, every view represents these ticks to within half a tick."""
SILENCED_CHANNEL = 2


class Note(NamedTuple):
    channel: int
    pitch: int
    start_tick: int
    end_tick: int


def make_tangled_piece(seed):
    """Return a piece, and its notes by their unique velocities.

    Three tracks share two channels and four pitches, so that notes form chords and unisons and
    are nested across tracks. There are pedals, and a chord that only All Notes Off ends.
    """
    rng = np.random.default_rng(seed)
    velocities = iter(rng.permutation(np.arange(1, 128)).tolist())
    notes = {}
    midi = mido.MidiFile(ticks_per_beat=PPQ)

    def add_note(messages, note):
        velocity = next(velocities)
        notes[velocity] = note
        key = {"channel": note.channel, "note": note.pitch}
        messages.append((note.start_tick, mido.Message("note_on", velocity=velocity, **key)))
        if note.channel != SILENCED_CHANNEL:
            messages.append((note.end_tick, mido.Message("note_off", **key)))

    for track_index in range(3):
        messages = []
        key_free_ticks = defaultdict(int)
        for step in np.sort(rng.integers(0, 40, 36)).tolist():
            key = int(rng.integers(2)), int(rng.integers(60, 64))
            start_tick = max(key_free_ticks[key], 110 * step + int(rng.choice([0, 0, -3, 5])))
            key_free_ticks[key] = start_tick + int(rng.choice([0, 20, 110, 900]))
            add_note(messages, Note(*key, start_tick, key_free_ticks[key]))
        for tick in rng.integers(0, 4400, 8).tolist():
            control, value = int(rng.choice([64, 66])), int(rng.choice([0, 127]))
            messages.append((tick, mido.Message("control_change", control=control, value=value)))
        if track_index == 0:
            for pitch in (55, 48, 52):
                add_note(messages, Note(SILENCED_CHANNEL, pitch, 220, 440))
            all_notes_off = mido.Message("control_change", channel=SILENCED_CHANNEL, control=123)
            messages.append((440, all_notes_off))
        messages.sort(key=lambda timed_message: timed_message[0])
        deltas = np.diff([tick for tick, _ in messages], prepend=0).tolist()
        midi.add_track().extend(
            message.copy(time=delta) for (_, message), delta in zip(messages, deltas, strict=True)
        )
    midi.save(file=(file := io.BytesIO()))
    return mf.tokenize(file.getvalue()), notes


def count_nested_notes(notes):
    return sum(
        (inner.channel, inner.pitch) == (outer.channel, outer.pitch)
        and outer.start_tick < inner.start_tick
        and inner.end_tick < outer.end_tick
        for inner in notes
        for outer in notes
    )


@pytest.mark.parametrize("seed", range(10))
def test_bar_positions_hold_the_notes_that_they_are_aligned_to(seed):
    tokens, notes = make_tangled_piece(seed)
    assert count_nested_notes(notes.values()) > 0
    velocities = tokens.notes().velocity
    alignment = align_notes(tokens, VIEWS["bars"])
    aligned = bars.positions_of(tokens)[alignment.onset_positions]
    assert sorted(velocities) == sorted(notes)
    assert (aligned[:, bars.KIND] == mf.Event.NOTE_ON).all()
    assert aligned[:, bars.VALUE].tolist() == velocities.tolist()
    assert aligned[:, bars.NUMBER].tolist() == [notes[velocity].pitch for velocity in velocities]
    assert (alignment.release_positions == NO_POSITION).all()


@pytest.mark.parametrize("view", ["full", "pedal", "notes"])
@pytest.mark.parametrize("seed", range(10))
def test_rows_hold_the_note_ons_and_note_offs_that_they_are_aligned_to(seed, view):
    tokens, notes = make_tangled_piece(seed)
    rows = mf.apply_view(tokens, view)
    ticks = np.rint(rows.absolute_ticks() * PPQ / rows.ppq)
    onsets, releases, _ = align_notes(tokens, VIEWS[view])
    for velocity, onset, release in zip(tokens.notes().velocity, onsets, releases, strict=True):
        note = notes[velocity]
        assert (rows.event[onset], rows.data2[onset]) == (mf.Event.NOTE_ON, velocity)
        if note.channel == SILENCED_CHANNEL:
            assert release == NO_POSITION
            continue
        assert rows.event[release] == mf.Event.NOTE_OFF
        assert Note(rows.channel[release], rows.data1[release], *ticks[[onset, release]]) == note


@pytest.mark.parametrize(
    ("view", "pitch_field", "velocity_field"),
    [("bars", "number", "value"), ("full", "data1", "data2"), ("pedal", "data1", "data2")],
)
def test_score_sums_the_fields_of_each_note_across_windows(view, pitch_field, velocity_field):
    class EchoModel(MusicModel):
        """Charges a position's pitch and note-on velocity in bits, and nothing for the rest."""

        def forward(self, rows, features):
            columns = dict(zip(self.view.columns, rows.unbind(-1), strict=True))
            bits = dict.fromkeys(self.view.fields, torch.zeros(rows.shape[:2]))
            is_note_on = columns[self.view.columns[0]] == mf.Event.NOTE_ON
            bits[pitch_field] = columns[pitch_field].float()
            bits[velocity_field] = columns[velocity_field].float() * is_note_on
            return torch.stack(list(bits.values()), -1) * math.log(2)

    tokens, _ = make_tangled_piece(0)
    notes = tokens.notes()
    model = EchoModel(ModelConfig(layers=1, heads=1, width=16, context=17, view=view))
    score = score_piece(model, tokens)
    note_off_bits = 0 if view == "bars" else notes.pitch * notes.released
    assert score.pitch_bits == pytest.approx(notes.pitch, abs=1e-3)
    assert score.note_bits == pytest.approx(notes.pitch + notes.velocity + note_off_bits, abs=1e-3)


def test_a_pitch_that_the_model_never_saw_has_the_most_bits(trained, music):
    tokens = mf.tokenize(music.parent / "midi" / "test" / "0.mid")
    notes = tokens.notes()
    tokens.data1[[notes.row[70], notes.end_row[70]]] = 40
    score = mf.load_model(trained).score(tokens)
    assert score.pitch_bits.argmax() == score.note_bits.argmax() == 70
    assert score.note_bits.sum() == pytest.approx(score.bits, rel=1e-5)
