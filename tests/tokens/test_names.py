import pretty_midi

from midifaithful.tokens import names


def test_pretty_midi_parses_note_names_to_their_pitch():
    assert names.get_note_name(60) == "C4"
    assert [pretty_midi.note_name_to_number(names.get_note_name(p)) for p in range(128)] == [
        *range(128)
    ]


def test_instruments_drums_and_controllers_have_their_general_midi_names():
    assert [names.get_instrument_name(code) for code in (40, 128, 160, 255)] == [
        "Violin", "Standard Drum Kit", "Jazz Drum Kit", "Drum Kit 127",
    ]  # fmt: skip
    assert [names.get_drum_name(key) for key in (26, 27, 38, 81, 87)] == [
        "Drum 26", "High Q", "Acoustic Snare", "Open Triangle", "Open Surdo",
    ]  # fmt: skip
    assert [names.get_controller_name(number) for number in (64, 39, 3, 35)] == [
        "Sustain Pedal", "Volume LSB", "Controller 3", "Controller 35",
    ]  # fmt: skip


def test_keys_follow_the_circle_of_fifths():
    for sharps in range(-7, 8):
        for minor in (False, True):
            tonic, mode = names.get_key_signature_name(sharps, minor).split()
            assert (
                pretty_midi.note_name_to_number(f"{tonic}4") % 12 == (7 * sharps + 9 * minor) % 12
            )
            assert mode == ("minor" if minor else "major")
