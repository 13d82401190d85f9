"""Channel state as General MIDI, GS and the Standard MIDI File specification define it."""

import io
import random
from pathlib import Path

import mido
import numpy as np
import pytest
from midi_bytes import make_midi_bytes

import midifaithful as mf
from midifaithful.render.performance import Performance
from midifaithful.tokens.transforms import transpose
from midifaithful.tokens.views import apply_view

CASES = Path(__file__).parent / "cases"
GM_RESET = "F0 05 7E 7F 09 01 F7"
RESETS = [
    GM_RESET,
    "F0 05 7E 7F 09 03 F7",  # GM2
    "F0 0A 41 10 42 12 40 00 7F 00 41 F7",  # GS
    "F0 0A 41 10 42 12 00 00 7F 01 00 F7",  # System Mode Set, double module mode
    "F0 08 43 10 4C 00 00 7E 00 F7",  # XG
]
NOTE = "00 90 3C 50 0A 80 3C 00"


def load_case(name):
    return mf.tokenize(CASES / f"{name}.mid")


def encode_device_name(name):
    return f"00 FF 09 {len(name):02X} {name.encode().hex()} "


def test_gm2_melody_bank_makes_channel_10_melodic():
    tokens = load_case("gm2_melodic_channel_10")
    assert tokens.notes().instrument.tolist() == [40]
    assert transpose(tokens, 2).notes().pitch.tolist() == [71]
    assert mf.tokenize(mf.detokenize(tokens[:])).notes().instrument.tolist() == [40]
    both_banks = make_midi_bytes(
        "00 B9 00 79 00 C9 28 00 99 3C 50 00 B9 00 78 00 C9 08 00 99 3E 50"
    )
    assert mf.tokenize(both_banks).notes().instrument.tolist() == [40, 136]


def test_system_mode_set_is_a_reset_if_its_checksum_is_valid():
    assert load_case("sc88_mode_set").notes().instrument.tolist() == [0]
    bad_checksum = make_midi_bytes("00 C0 28 00 F0 0A 41 10 42 12 00 00 7F 00 41 F7" + NOTE)
    assert mf.tokenize(bad_checksum).notes().instrument.tolist() == [40]


def test_gm_reset_centres_the_bend_and_lifts_the_pedal():
    tokens = load_case("gm_reset_controllers")
    assert tokens.notes().sounding_end_tick.tolist() == [1200, 7920]
    bend_semitones = Performance.from_tokens(tokens).controls[0].bend_semitones
    assert bend_semitones.get_values([0.25, 1]).tolist() == [-12, 0]
    pedal_view = apply_view(tokens, "pedal")
    assert pedal_view.notes().sounding_end == pytest.approx([1.25, 8.25])


@pytest.mark.parametrize("reset", RESETS)
def test_reset_restores_every_controller_of_its_port_only(reset):
    setup = "00 B0 07 00 00 0A 00 00 0B 10 00 40 7F 00 65 00 00 64 00 00 06 0C 00 64 02 00 06 46"
    # The reset is at tick 480. At 960 the bend is minimal, and a data entry has no parameter.
    track = setup + NOTE + "87 36 E0 00 00 00 B0 06 30 87 40 B0 01 00"
    tokens = mf.tokenize(make_midi_bytes("83 60" + reset, track, "00 FF 21 01 01" + track))
    performance = Performance.from_tokens(tokens)
    assert performance.notes.sounding_end_tick.tolist() == [480, 1920]
    first, second = (
        [curve.get_values(1.5) for curve in performance.controls[key]] for key in (0, 16)
    )
    assert first == pytest.approx([-2, 0, (100 / 127) ** 2, 64 / 127])
    assert second == pytest.approx([-12 - 16, 127, 0, 0])


def test_reset_positions_match_the_merged_order_of_mido():
    rng = random.Random(0)
    events = [GM_RESET, "B0 40 7F", "91 3C 50", "FF 01 01 41"]
    for _ in range(50):
        tracks = [
            "".join(rng.choice(["00", "00", "05"]) + event for event in choices)
            for choices in (rng.choices(events, k=8) for _ in range(3))
        ]
        data, expected, row_count, tick = make_midi_bytes(*tracks), [], 0, 0
        for message in mido.MidiFile(file=io.BytesIO(data)).merged_track:
            tick += message.time
            if message.type == "sysex":
                expected.append([row_count, tick, 0])
            row_count += not message.is_meta and message.type != "sysex"
        assert np.column_stack(mf.tokenize(data).find_resets()).tolist() == expected


def test_data_entry_msb_clears_the_lsb():
    controls = Performance.from_tokens(load_case("rpn_msb_resets_lsb")).controls[0]
    assert controls.bend_semitones.get_values(0.3) == -12


def test_device_names_select_ports_and_survive_an_edit():
    tokens = load_case("device_name_ports")
    assert mf.detokenize(tokens) == (CASES / "device_name_ports.mid").read_bytes()
    assert (tokens.notes().channel.tolist(), tokens.notes().instrument.tolist()) == (
        [0, 16],
        [0, 40],
    )
    added_rows = [[0, 50, 80, 16, 40, 0], [0, 55, 80, 17, 33, 0]]
    notes = tokens.edit(add=added_rows).notes()
    assert notes.channel.tolist() == [16, 17, 0, 16]
    assert notes.instrument.tolist() == [40, 33, 0, 40]


@pytest.mark.parametrize(
    ("prefixes", "expected_channels"),
    [
        ([encode_device_name(name) for name in ("B", "A", "B\0", "")], [0, 16, 0, 0]),
        (["", encode_device_name("A")], [0, 0]),
        ([encode_device_name(name) + "00 FF 21 01 00" for name in "AB"], [0, 0]),
        (["", encode_device_name("A") + "00 FF 21 01 05", encode_device_name("A")], [0, 16, 16]),
    ],
)
def test_port_events_take_precedence_over_device_names(prefixes, expected_channels):
    tokens = mf.tokenize(make_midi_bytes(*(prefix + NOTE for prefix in prefixes)))
    assert tokens.notes().channel.tolist() == expected_channels
