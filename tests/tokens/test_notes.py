import io
import zipfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas
import pretty_midi
import pytest
from midi_bytes import make_midi_bytes

import midifaithful as mf
from midifaithful.render.performance import Performance
from midifaithful.tokens.controllers import ALL_NOTES_OFF
from midifaithful.tokens.events import CONTROL_CHANGE, NOTE_OFF, NOTE_ON
from midifaithful.tokens.row_columns import CHANNEL, DATA1, DELTA_TICKS, EVENT

CASES = Path(__file__).parent / "cases"
TICKS_PER_SECOND = 960


def load_case(name):
    return mf.tokenize(CASES / f"{name}.mid")


def list_columns(notes, *columns):
    """Return a list of the named `columns` for each note, by default its start and end."""
    return np.column_stack([getattr(notes, name) for name in columns or ("start", "end")]).tolist()


def compute_note_seconds(*rows):
    """Return each note's three times, for (event, data1, data2, delta seconds) on channel 0."""
    stack = [(*message, 0, 0, seconds * TICKS_PER_SECOND) for *message, seconds in rows]
    return list_columns(mf.Tokens.from_stack(stack).notes(), "start", "end", "sounding_end")


def pair_by_brute_force(tokens):
    """Return the sorted (row, end row) pairs by applying the documented rules to each key."""
    rows, track, end_rows = tokens.stack().tolist(), tokens.track.tolist(), {}
    for channel, pitch in {(row[CHANNEL], row[DATA1]) for row in rows if row[EVENT] == NOTE_ON}:
        note_ons, open_notes, unmatched_offs, note_offs, cutoffs = [], [], [], {}, {}
        for index, (event, data1, _, row_channel, _, _) in enumerate(rows):
            if row_channel == channel and event == NOTE_ON and data1 == pitch:
                note_ons.append(index)
                open_notes.append(index)
            elif row_channel == channel and event == NOTE_OFF and data1 == pitch:
                if track_notes := [on for on in open_notes if track[on] == track[index]]:
                    open_notes.remove(track_notes[-1])
                    note_offs[track_notes[-1]] = index
                else:
                    unmatched_offs.append(index)
            elif row_channel == channel and event == CONTROL_CHANGE and data1 == ALL_NOTES_OFF:
                cutoffs |= dict.fromkeys(open_notes, index)
                open_notes = []
        for index in unmatched_offs:
            unreleased = [on for on in note_ons if on not in note_offs]
            candidates = [on for on in unreleased if on < index < cutoffs.get(on, len(rows))]
            note_offs |= dict.fromkeys(candidates[:1], index)
        by_track = defaultdict(list)
        for on in sorted(note_offs):
            by_track[track[on]].append(on)
        for ons in by_track.values():
            end_rows |= zip(ons, sorted(note_offs[on] for on in ons), strict=True)
        for on, next_on in zip(note_ons, [*note_ons[1:], len(rows) - 1], strict=True):
            end_rows.setdefault(on, min(next_on, cutoffs.get(on, next_on)))
    return sorted(end_rows.items())


@pytest.mark.parametrize("seed", range(40))
def test_pairing_matches_brute_force_on_random_tracks(seed):
    rng = np.random.default_rng(seed)
    events = [f"{status} 3{key} 40" for status in ("90", "80", "91", "81") for key in "CD"] * 4
    tracks = (
        " ".join(f"0{rng.integers(4)} {rng.choice([*events, 'B0 7B 00'])}" for _ in range(60))
        for _ in range(1 + seed % 3)
    )
    tokens = mf.tokenize(make_midi_bytes(*tracks))
    notes = tokens.notes()
    assert list(zip(notes.row, notes.end_row, strict=True)) == pair_by_brute_force(tokens)
    assert np.array_equal(notes.end, tokens.seconds()[notes.end_row])


def test_a_missing_note_off_changes_no_other_note():
    tokens = load_case("one_off_for_two_ons")
    (part,) = mf.to_pretty_midi(tokens).instruments
    assert list_columns(tokens.notes())[2:4] == [[2, 2.25], [3, 3.25]]
    assert [[note.start, note.end] for note in part.notes] == list_columns(tokens.notes())
    assert tokens.notes().end[0] == tokens.notes().start[1]


def test_a_note_off_ends_a_note_in_the_same_track():
    assert list_columns(load_case("tracks_share_channel").notes()) == [[0, 4], [1, 1.25], [2, 2.25]]


def test_sostenuto_holds_only_the_keys_that_were_down():
    notes = load_case("sostenuto").notes()
    assert (notes.end[0], notes.sounding_end[0]) == (0.25, 2)
    assert np.array_equal(notes.end[1:], notes.sounding_end[1:])


def test_sustain_holds_a_note_until_pedal_up_or_the_next_note_on():
    assert compute_note_seconds(
        (5, 64, 127, 0), (0, 60, 80, 0), (0, 64, 80, 0), (1, 60, 0, 1), (1, 64, 0, 0),
        (0, 60, 80, 1), (1, 60, 0, 1), (5, 64, 20, 2), (0, 67, 80, 0), (1, 67, 0, 1),
        (5, 64, 127, 0), (5, 7, 9, 3),
    ) == [[0, 1, 2], [0, 1, 5], [2, 3, 5], [5, 6, 6]]  # fmt: skip


@pytest.mark.parametrize(("controller", "sounding_end"), [(120, 1), (123, 3), (126, 3)])
def test_mode_messages_release_keys_and_only_all_sound_off_overrides_sustain(
    controller, sounding_end
):
    rows = (5, 64, 127, 0), (0, 60, 80, 0), (5, controller, 0, 1), (5, 121, 0, 2), (11, 0, 0, 5)
    assert compute_note_seconds(*rows) == [[0, 1, sounding_end]]


@pytest.mark.parametrize("view", ["notes", "pedal"])
def test_the_steady_views_release_what_all_notes_off_ends(view):
    rows = [
        [0, 60, 80, 2, 5, 0],
        [0, 62, 80, 3, 5, 0],
        [5, 123, 0, 2, 5, 960],
        [1, 62, 0, 3, 5, 960],
    ]
    assert mf.apply_view(mf.Tokens.from_stack(rows), view).stack()[2:].tolist() == [
        [1, 60, 0, 2, 5, 440],
        [1, 62, 0, 3, 5, 440],
    ]


GS_RESET = "F0 0A 41 10 42 12 40 00 7F 00 41 F7"
RESETS = ["F0 05 7E 7F 09 01 F7", "F0 05 7E 7F 09 03 F7", GS_RESET, "F0 08 43 10 4C 00 00 7E 00 F7"]


@pytest.mark.parametrize("reset", RESETS)
def test_a_reset_restores_programs_and_drum_parts(reset):
    melodic_channel_10 = "00 F0 0A 41 10 42 12 40 10 15 00 1B F7"
    notes = "00 90 3C 40 00 99 3C 40"
    tokens = mf.tokenize(
        make_midi_bytes(f"{melodic_channel_10} 00 C0 28 00 C9 05 {notes} 10 {reset} {notes}")
    )
    assert tokens.notes().instrument.tolist() == [40, 5, 0, 128]
    decoded = mf.tokenize(mf.detokenize(mf.Tokens.from_stack(tokens.stack())))
    assert decoded.notes().instrument.tolist() == [40, 5, 0, 128]


def test_a_reset_with_a_wrong_checksum_or_on_another_port_does_nothing():
    song = "00 C0 28 20 90 3C 40"
    bad_checksum = GS_RESET.replace("41 F7", "40 F7")
    other_port = f"00 FF 21 01 01 10 {GS_RESET} 00 B0 07 00"
    assert mf.tokenize(make_midi_bytes(song, f"10 {bad_checksum}")).notes().instrument.tolist() == [
        40
    ]
    assert mf.tokenize(make_midi_bytes(song, other_port)).notes().instrument.tolist() == [40]
    assert load_case("gs_reset").notes().instrument.tolist() == [176, 0]


def test_the_decoder_selects_the_program_again_after_a_drum_switch():
    data = mf.detokenize(mf.Tokens.from_stack([[0, 60, 80, 0, 153, 0], [0, 60, 80, 0, 25, 9]]))
    assert data.count(bytes([0xF7, 0, 0xC0, 25])) == 2


def test_an_mpe_zone_bends_by_four_octaves_and_has_no_drums():
    performance = Performance.from_tokens(load_case("mpe"))
    bends = [abs(channel.bend_semitones.values).max() for channel in performance.controls.values()]
    assert max(bends) == pytest.approx(12, abs=0.01)
    assert 9 in performance.notes.channel
    assert not performance.notes.is_drum.any()


def test_a_bend_range_survives_pretty_midi():
    restored = mf.from_pretty_midi(mf.to_pretty_midi(load_case("bend_range")))
    (controls,) = Performance.from_tokens(restored).controls.values()
    assert controls.bend_semitones.values.max() == pytest.approx(6, abs=0.01)


def test_a_midi_2_clip_is_reported_as_a_file_and_in_a_directory(run_mf):
    with pytest.raises(mf.MidiError, match=r"MIDI 2\.0 clip"):
        mf.tokenize(CASES / "clip.midi2")
    assert "MIDI 2.0 clip" in run_mf("verify", CASES, "--json").out


def test_bars_follow_the_meters_as_in_pretty_midi():
    rows = [[9, 3, 2, 0, 0, 0], [9, 6, 3, 0, 0, 2880], [9, 5, 2, 0, 0, 2880], [0, 60, 9, 0, 0, 0]]
    tokens = mf.Tokens.from_stack([*rows, [1, 60, 0, 0, 0, 4800]])
    assert tokens.bars().tolist() == [0, 1440, 2880, 4320, 5760, 8160]
    downbeats = mf.to_pretty_midi(tokens).get_downbeats()
    assert tokens.tempo_map().seconds(tokens.bars()) == pytest.approx(downbeats)
    rows[2][DELTA_TICKS] = 2000
    assert mf.Tokens.from_stack(rows).bars(until=7280).tolist()[-3:] == [4320, 4880, 7280]
    assert mf.Tokens.from_stack([]).bars().tolist() == [0]
    with pytest.raises(mf.TokenError, match="bars"):
        mf.Tokens.from_stack([[0, 60, 9, 0, 0, 2**32 - 1]], ppq=1).bars()


def test_tokens_without_a_layout_have_the_tracks_of_the_decoder():
    tokens = mf.Tokens.from_stack(
        [[0, 60, 90, 9, 128, 0], [7, 3, 9, 0, 0, 1], [0, 60, 9, 2, 40, 5]]
    )
    assert tokens.track.tolist() == mf.tokenize(mf.detokenize(tokens)).track[[0, 1, 3]].tolist()
    assert "no layout (one track per channel)" in repr(tokens)
    assert tokens.track_names == ["Tempo", "Violin", "Standard Drum Kit"]


def test_notes_without_overlap_match_pretty_midi(corpora):
    compared_count = 0
    with zipfile.ZipFile(corpora / "lakh-songs.zip") as archive:
        for name in [name for name in archive.namelist() if name.endswith(".mid")][::150]:
            tokens = mf.tokenize(archive.read(name))
            notes = tokens.notes()
            keys = notes.channel * 128 + notes.pitch
            order = keys.argsort(kind="stable")
            overlaps = (np.diff(keys[order]) == 0) & (
                notes.row[order][1:] <= notes.end_row[order][:-1]
            )
            if not (tokens.repairs or overlaps.any() or (notes.end == notes.start).any()):
                parts = pretty_midi.PrettyMIDI(io.BytesIO(archive.read(name))).instruments
                expected = sorted((n.pitch, n.start, n.end) for part in parts for n in part.notes)
                actual = sorted(list_columns(notes, "pitch", "start", "end"))
                np.testing.assert_allclose(actual, expected, atol=1e-6)
                compared_count += 1
    assert compared_count


@pytest.mark.parametrize("convert", [lambda notes: notes, mf.Notes.to_dict], ids=["direct", "dict"])
def test_notes_convert_to_a_pandas_data_frame(convert):
    rows = [[0, 60, 80, 0, 5, 0], [0, 36, 99, 9, 128, 480], [1, 60, 0, 0, 5, 480]]
    frame = pandas.DataFrame(convert(mf.Tokens.from_stack(rows).notes()))
    assert frame.shape == (2, 15)
    assert frame[["pitch", "start", "end_tick", "released", "is_drum"]].values.tolist() == [
        [60, 0.0, 960, True, False],
        [36, 0.5, 960, False, True],
    ]
