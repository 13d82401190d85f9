import io
from importlib.resources import files

import mido
import pytest
from midi_bytes import make_midi_bytes

import midifaithful as mf
from midifaithful.render.messages import list_messages


def test_messages_are_those_that_mido_plays():
    data = (files("midifaithful.data") / "demo" / "song.mid").read_bytes()
    expected, now = [], 0
    for message in mido.MidiFile(file=io.BytesIO(data)):
        now += message.time
        if hasattr(message, "channel"):
            status, data1, data2 = [*message.bytes(), 0][:3]
            is_note_off = message.type == "note_on" and not data2
            expected.append((pytest.approx(now), status - 16 * is_note_off, data1, data2))
    messages, _ = list_messages(mf.tokenize(data))
    columns = messages.seconds, messages.status | messages.channel, messages.data1, messages.data2
    rows = zip(*(column[messages.status < 0xF0].tolist() for column in columns), strict=True)
    assert list(rows) == expected


def test_sysex_goes_first_to_its_port_and_a_note_off_follows_its_note():
    tracks = "00 FF 21 01 01  00 90 3C 40  00 F0 03 7E 7F F7", "00 FF 21 01 01  10 80 3C 00"
    messages, sysex = list_messages(mf.tokenize(make_midi_bytes("00 90 30 40", *tracks)))
    assert sysex == [b"\x7e\x7f"]
    assert messages.status.tolist() == [0xF0, 0x90, 0x90, 0x80]
    assert messages.channel.tolist() == [16, 0, 16, 16]
    assert messages.source.tolist() == [0, 0, 256 + 16, 256 + 16]
