"""Builds MIDI files byte by byte, and derives their expected rows without the codec."""

import struct

from midifaithful.tokens.events import NOTE_OFF, PROGRAM_CHANGE, TEMPO
from midifaithful.tokens.row_columns import ABSOLUTE_TICK, CHANNEL, DATA1, EVENT, INSTRUMENT

EVENT_BY_STATUS = {0x90: 0, 0x80: 1, 0xA0: 2, 0xE0: 3, 0xD0: 4, 0xB0: 5, 0xC0: 6}
END_OF_TRACK = "00 FF 2F 00"


def encode_variable_length(value, min_width=1):
    size = max(min_width, -(-value.bit_length() // 7))
    return bytes(value >> 7 * digit & 127 | (128 if digit else 0) for digit in range(size)[::-1])


def make_track(*events, length=None):
    """Return a track chunk of `events`, given as hex or bytes. `length` overrides its length."""
    body = b"".join(bytes.fromhex(event) if isinstance(event, str) else event for event in events)
    return b"MTrk" + struct.pack(">I", len(body) if length is None else length) + body


def make_header(track_count, file_format=1, division=480):
    return b"MThd" + struct.pack(">IHHH", 6, file_format, track_count, division)


def make_midi_bytes(*tracks, **options):
    """Return a file of `tracks`, given as hex. An end of track is appended to each."""
    return make_header(len(tracks), **options) + b"".join(
        make_track(body, END_OF_TRACK) for body in tracks
    )


def make_random_file(rng):
    """Return a valid file with varied encodings, and its rows as `list_timed_rows` gives them."""
    tracks, rows = [], []
    end_tick = 0
    deltas = rng.choice([(0, 0, 1, 120), (0, 5, 300, 20000), (0, 0, 0, 1, 2, 2**28 - 1)])
    for _ in range(rng.choice([1, 2, 3, 20])):
        events = []
        tick = 0
        running_status = None
        channels = rng.sample(range(16), rng.choice([1, 3]))
        for _ in range(rng.randrange(60)):
            delta = rng.choice(deltas)
            tick += delta
            events.append(encode_variable_length(delta, rng.choice([1] * 9 + [2, 4])))
            if rng.random() < 0.15:
                body, fields = _make_random_meta(rng)
                running_status = None
            else:
                body, fields = _make_random_message(rng, rng.choice(channels))
                status = body[0]
                if status == running_status and rng.random() < 0.8:
                    body = body[1:]
                running_status = status
            events.append(body)
            rows += [(tick, *row) for row in fields]
        end_delta = rng.choice(deltas)
        tracks.append(make_track(*events, encode_variable_length(end_delta), "FF 2F 00"))
        end_tick = max(end_tick, tick + end_delta)
    rows.sort(key=lambda row: row[0])
    return make_header(len(tracks)) + b"".join(tracks), [*rows, (end_tick, 11, 0, 0, 0)]


def _make_random_message(rng, channel):
    """Return the bytes of a random channel message, and a list with its row."""
    status = rng.choice([0x90] * 6 + list(EVENT_BY_STATUS))
    data = [rng.randrange(128), rng.choice([0, 120, rng.randrange(128)])]
    if status == 0xB0:
        data[0] = rng.choice([0, data[0]])
    if status in (0xC0, 0xD0):
        return bytes([status | channel, data[0]]), [(EVENT_BY_STATUS[status], data[0], 0, channel)]
    event = 1 if status == 0x90 and data[1] == 0 else EVENT_BY_STATUS[status]
    return bytes([status | channel, *data]), [(event, *data, channel)]


def _make_random_meta(rng):
    """Return the bytes of a random meta event or SysEx, and a list of its rows."""

    def encode_meta(meta_type, payload):
        return (
            bytes([0xFF, meta_type])
            + encode_variable_length(len(payload), rng.choice([1, 1, 1, 3]))
            + payload
        )

    choice = rng.randrange(6)
    if choice == 0:
        tempo = rng.choice([1024 * rng.randrange(1, 999), rng.randrange(1, 2**24)])
        bits = f"{tempo:024b}"
        digits = [int(bits[start : start + 7], 2) for start in range(0, 24, 7)]
        coarse, fine = digits[:2], digits[2:]
        return encode_meta(0x51, tempo.to_bytes(3)), [(7, *coarse, 0)] + [(8, *fine, 0)] * any(fine)
    if choice == 1:
        numerator, log2 = rng.randrange(1, 20), rng.randrange(6)
        return encode_meta(0x58, bytes([numerator, log2, rng.choice([24, 36]), 8])), [
            (9, numerator, log2, 0)
        ]
    if choice == 2:
        sharps, minor = rng.randrange(-7, 8), rng.randrange(2)
        return encode_meta(0x59, struct.pack("bB", sharps, minor)), [(10, sharps + 7, minor, 0)]
    if choice == 3:
        return bytes.fromhex("F0 0A 41 10 42 12 40 12 15 01 18 F7"), []
    return encode_meta(
        rng.choice([1, 5, 0x7F]), rng.choice([b"", b"MTrk\0", rng.randbytes(200)])
    ), []


def mutate_bytes(rng, data):
    """Return `data` with a few random deletions, insertions and replacements."""
    data = bytearray(data)
    fragments = [
        b"MTrk",
        b"MThd",
        b"\xff\x2f\0",
        b"\xff" * 5,
        b"\x80" * 40,
        b"\xff\x21\1\7",
        b"\xf7",
    ]
    for _ in range(rng.choice([1, 1, 2, 8])):
        offset = rng.randrange(len(data) + 1)
        size = rng.choice([0, 1, 1, 2, 4, 30, len(data)])
        source = rng.randrange(len(data) + 1)
        replacements = [
            b"",
            rng.randbytes(min(size, 30)),
            rng.choice(fragments),
            data[source : source + 40],
        ]
        data[offset : offset + size] = rng.choice(replacements)
    return bytes(data)


def list_timed_rows(tokens):
    """Return (absolute tick, event, data1, data2, channel) for each row."""
    columns = (tokens.absolute_ticks(), tokens.event, tokens.data1, tokens.data2, tokens.channel)
    return list(zip(*(column.tolist() for column in columns), strict=True))


def sort_by_channel(tokens):
    """Return the rows with absolute ticks: meta rows first, then the rows of each channel."""
    rows = tokens.stack()
    rows[:, ABSOLUTE_TICK] = tokens.absolute_ticks()
    sort_keys = rows[:, CHANNEL] - 999 * (rows[:, EVENT] >= TEMPO)
    return rows[sort_keys.argsort(kind="stable")].tolist()


def has_same_music(decoded, original):
    """Return whether the rows are equal, apart from changes to program 0 that replace a SysEx."""
    expected_rows = iter(sort_by_channel(original))
    expected = next(expected_rows)
    for row in sort_by_channel(decoded):
        if expected is not None and _is_same_row(row, expected):
            expected = next(expected_rows, None)
        elif (row[EVENT], row[DATA1]) != (PROGRAM_CHANGE, 0):
            return False
    return expected is None


def _is_same_row(row, expected):
    """Return whether two timed rows are equal. Only a note's instrument is compared."""
    if row[EVENT] <= NOTE_OFF:
        return row == expected
    return (
        row[:INSTRUMENT] == expected[:INSTRUMENT] and row[ABSOLUTE_TICK] == expected[ABSOLUTE_TICK]
    )
