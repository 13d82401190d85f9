import random
import struct

import numpy as np
import pytest
from midi_bytes import list_timed_rows, make_midi_bytes, make_random_file, sort_by_channel

import midifaithful as mf
from midifaithful.codec.extras import read_extra_events
from midifaithful.tokens.row_columns import CHANNEL, DATA1, DELTA_TICKS, INSTRUMENT

RUNNING_STATUS_FILE = make_midi_bytes("00 C0 05  00 90 3C 40  10 3C 00  00 3E 40  10 3E 00")


def apply_edits(data, *changes):
    """Return the file `data` after `changes`, each a (row, field name, value)."""
    tokens = mf.tokenize(data)
    rows = tokens.stack()
    for row, field, value in changes:
        rows[row, mf.FIELDS.index(field)] = value
    return mf.detokenize(tokens.with_stack(rows))


def test_changing_every_pitch_changes_exactly_those_bytes(cases):
    rng = random.Random(1)
    files = [make_random_file(rng)[0] for _ in range(40)]
    files += [path.read_bytes() for path in cases.glob("odd/*") if "division" not in path.name]
    for data in files:
        tokens = mf.tokenize(data)
        rows, notes = tokens.stack(), tokens.event <= mf.Event.NOTE_OFF
        rows[notes, DATA1] ^= 1
        changed = mf.detokenize(tokens.with_stack(rows))
        difference = np.frombuffer(changed, np.uint8) ^ np.frombuffer(data, np.uint8)
        assert difference[difference > 0].tolist() == [1] * notes.sum()
        assert np.array_equal(mf.tokenize(changed).stack(), rows)


@pytest.mark.parametrize("factor", [0, 0.01, 3])
def test_scaling_every_tick_gives_a_file_with_those_times(factor):
    rng = random.Random(2)
    for _ in range(60):
        tokens = mf.tokenize(make_random_file(rng)[0])
        if tokens.absolute_ticks()[-1] < 2**26:
            rows = tokens.stack()
            rows[:, DELTA_TICKS] = rows[:, DELTA_TICKS] * factor
            expected = tokens.with_stack(rows)
            actual = mf.tokenize(mf.detokenize(expected))
            assert (sorted(list_timed_rows(actual)), actual.repairs) == (
                sorted(list_timed_rows(expected)),
                [],
            )


@pytest.mark.parametrize(
    ("change", "events"),
    [
        ((0, "data1", 6), "00 C0 06  00 90 3C 40  10 3C 00  00 3E 40  10 3E 00"),
        ((2, "data2", 9), "00 C0 05  00 90 3C 40  10 80 3C 09  00 90 3E 40  10 3E 00"),
        ((2, "tick", 200), "00 C0 05  00 90 3C 40  81 48 3C 00  00 3E 40  10 3E 00"),
        ((3, "event", 5), "00 C0 05  00 90 3C 40  10 3C 00  00 B0 3E 40  10 90 3E 00"),
    ],
)
def test_edit_re_encodes_only_the_affected_bytes(change, events):
    assert apply_edits(RUNNING_STATUS_FILE, change) == make_midi_bytes(events)


def test_note_off_keeps_its_status_at_velocity_zero():
    assert apply_edits(make_midi_bytes("00 80 3C 40"), (0, "data2", 0)) == make_midi_bytes(
        "00 80 3C 00"
    )


def test_clamped_byte_stays_until_it_is_edited():
    assert apply_edits(make_midi_bytes("00 B0 07 FF"), (0, "data1", 10)) == make_midi_bytes(
        "00 B0 0A FF"
    )
    assert apply_edits(make_midi_bytes("00 B0 07 FF"), (0, "data2", 99)) == make_midi_bytes(
        "00 B0 07 63"
    )


def test_edited_meta_event_keeps_its_encoding():
    meter, tempo = "00 FF 58 80 04 {} 02 30 08", "00 FF 51 03 07 {}"
    assert apply_edits(make_midi_bytes(meter.format("04")), (0, "data1", 3)) == make_midi_bytes(
        meter.format("03")
    )
    assert apply_edits(make_midi_bytes(tempo.format("A1 20")), (1, "data1", 0)) == make_midi_bytes(
        tempo.format("A0 00")
    )


def test_lyrics_stay_with_their_notes():
    data = apply_edits(make_midi_bytes("20 FF 05 01 61", "10 90 3C 40  10 3E 40"), (0, "tick", 100))
    assert (0, 116, b"\xff\5\1a") in read_extra_events(mf.tokenize(data))


def test_in_place_edits_are_written():
    tokens = mf.tokenize(RUNNING_STATUS_FILE)
    tokens.data1[1:3], tokens.ppq = 0x30, 96
    tokens.tick = tokens.tick.astype(np.int64) * 2
    expected = make_midi_bytes("00 C0 05  00 90 30 40  20 30 00  00 3E 40  20 3E 00", division=96)
    assert mf.detokenize(tokens) == expected
    tokens.data1[3] = 200
    with pytest.raises(mf.TokenError, match="row 3: data1 is 200"):
        mf.detokenize(tokens)


def test_moving_a_part_to_another_channel_keeps_its_music():
    moved = mf.tokenize(
        apply_edits(RUNNING_STATUS_FILE, *((row, "channel", 4) for row in range(5)))
    )
    assert [[row[CHANNEL], row[INSTRUMENT]] for row in sort_by_channel(moved)[1:]] == [[4, 5]] * 5


def test_riff_sizes_are_updated_for_a_longer_file(cases):
    data = apply_edits(
        (cases / "riff_rmid.rmi").read_bytes(), (4, "tick", 20_000), (6, "tick", 900)
    )
    outer, inner = struct.unpack_from("<I8xI", data, 4)
    assert outer == len(data) - 8
    assert data[20 + inner + inner % 2 :].startswith(b"LIST")


def test_edit_keeps_the_tail_of_a_riff_without_pad_byte():
    song = make_midi_bytes("00 90 3C 40  10 3C 00  00 3E 40  10 3E 00")
    assert len(song) % 2
    wrapper = struct.pack("<4sI8sI", b"RIFF", len(song) + 24, b"RMIDdata", len(song))
    tail = b"LIST\4\0\0\0INFO"
    assert apply_edits(wrapper + song + tail, (2, "tick", 200)).endswith(b"\xff\x2f\0" + tail)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ((3, "instrument", 40), "row 3: instrument is 40, but this layout would make it 5"),
        ((3, "channel", 1), "row 3: instrument is 5, but this layout would make it 0"),
        ((1, "channel", 16), "row 1: channel is 16"),
        ((0, "data2", 1), "row 0: data2 is 1"),
        ((2, "event", 11), "row 2: a file cannot hold"),
        ((2, "event", 10), "row 2: a file cannot hold"),
        ((5, "event", 0), "row 5: "),
        ((2, "tick", 2**28), "row 2: no delta time"),
        ((2, "data1", 128), "row 2: data1 is 128"),
    ],
)
def test_edit_that_the_layout_cannot_express_names_its_row(change, message):
    with pytest.raises(mf.TokenError, match=message):
        apply_edits(RUNNING_STATUS_FILE, change)


def test_row_count_mismatch_suggests_decoding_without_layout():
    tokens = mf.tokenize(RUNNING_STATUS_FILE)
    with pytest.raises(mf.TokenError, match=r"no longer fits.*6 rows and there are 5.*from_stack"):
        tokens.with_stack(tokens.stack()[1:])
