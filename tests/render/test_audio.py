import shutil
import wave

import numpy as np
import pytest
from midi_bytes import make_midi_bytes

import midifaithful as mf
from midifaithful.render.audio import save_wav

SAMPLE_RATE, TICKS_PER_SECOND = 44_100, 960
LEAD_PROGRAM = 80


@pytest.fixture
def without_fluidsynth(monkeypatch):
    monkeypatch.setenv("PATH", "")


@pytest.fixture(params=["built_in", "fluidsynth"])
def render_audio(request, tmp_path):
    """Return a function that renders rows or tokens to mono samples."""
    if request.param == "built_in":
        request.getfixturevalue("without_fluidsynth")
    elif not shutil.which("fluidsynth"):
        pytest.skip("FluidSynth is not installed")

    def render_audio(piece, **time_range):
        tokens = piece if isinstance(piece, mf.Tokens) else mf.Tokens.from_stack(piece)
        save_wav(tokens, tmp_path / "out.wav", force=True, **time_range)
        with wave.open(str(tmp_path / "out.wav")) as file:
            assert file.getparams()[:3] == (2, 2, SAMPLE_RATE)
            return np.frombuffer(file.readframes(-1), np.int16).reshape(-1, 2).mean(axis=1)

    # The sound font's recordings are slightly out of tune.
    render_audio.tolerance_cents = 1 if request.param == "built_in" else 5
    return render_audio


def make_note_rows(pitch, channel=0, instrument=LEAD_PROGRAM, delay_seconds=0, seconds=2):
    return [
        (0, pitch, 100, channel, instrument, delay_seconds * TICKS_PER_SECOND),
        (1, pitch, 0, channel, instrument, seconds * TICKS_PER_SECOND),
    ]


def measure_cents_offset(pitch, samples):
    """Return the cents from `pitch` to the strongest spectral peak within half an octave."""
    spectrum = np.abs(np.fft.rfft(samples * np.hanning(len(samples)), 2**20))
    hertz = np.fft.rfftfreq(2**20, 1 / SAMPLE_RATE)[1:]
    cents = 1200 * np.log2(hertz / 440) - 100 * (pitch - 69)
    is_near = np.abs(cents) < 600
    return cents[is_near][spectrum[1:][is_near].argmax()]


def test_notes_are_in_tune_and_on_time(render_audio):
    samples = render_audio(make_note_rows(69, delay_seconds=1))
    assert len(samples) == 4 * SAMPLE_RATE
    assert np.abs(samples[: SAMPLE_RATE - 100]).max() < 3
    assert (
        abs(measure_cents_offset(69, samples[SAMPLE_RATE : 3 * SAMPLE_RATE]))
        < render_audio.tolerance_cents
    )


def test_pitch_bend_uses_the_channel_bend_range(render_audio):
    bend_range_rows = [
        (5, number, value, 0, LEAD_PROGRAM, 0) for number, value in ((101, 0), (100, 0), (6, 12))
    ]
    samples = render_audio([*bend_range_rows, (3, 0, 72, 0, LEAD_PROGRAM, 0), *make_note_rows(69)])
    assert measure_cents_offset(69, samples) == pytest.approx(150, abs=render_audio.tolerance_cents)


def test_pitch_bend_does_not_affect_other_ports(render_audio):
    samples = render_audio(
        [
            *make_note_rows(69, channel=16, seconds=1),
            (3, 0, 0, 0, LEAD_PROGRAM, 0),
            *make_note_rows(69, channel=16),
            *make_note_rows(69),
        ]
    )
    assert (
        abs(measure_cents_offset(69, samples[SAMPLE_RATE : 3 * SAMPLE_RATE]))
        < render_audio.tolerance_cents
    )
    assert measure_cents_offset(69, samples[3 * SAMPLE_RATE + 9000 :]) == pytest.approx(
        -200, abs=render_audio.tolerance_cents
    )


@pytest.mark.parametrize("channel", [9, 2])
def test_drums_are_audible_and_decay(render_audio, channel):
    samples = np.abs(
        render_audio([*make_note_rows(38, channel, instrument=128), *make_note_rows(69)])
    )
    drum_peak, melody_peak = samples[: SAMPLE_RATE // 10].max(), samples[2 * SAMPLE_RATE :].max()
    assert drum_peak > melody_peak / 4
    assert samples[SAMPLE_RATE // 2 : SAMPLE_RATE].max() < drum_peak / 30


def test_time_range_can_start_inside_a_note(render_audio):
    samples = render_audio(
        [*make_note_rows(60), *make_note_rows(72, seconds=3)], start_seconds=3, end_seconds=4.5
    )
    assert len(samples) == 1.5 * SAMPLE_RATE
    assert abs(measure_cents_offset(72, samples)) < render_audio.tolerance_cents


def test_audio_ends_after_the_last_channel_message(render_audio, cases):
    tokens = mf.tokenize(cases / "huge_delta_before_end.mid")
    assert tokens.seconds()[-1] > 3600
    assert len(render_audio(tokens)) == round((tokens.duration() + 1) * SAMPLE_RATE)


@pytest.mark.parametrize(
    "irregular_event",
    [
        "00 F0 03 43 12 00  00 F7 02 43 F7",
        "00 F7 01 FA",
        "00 F0 00",
        "00 FF 54 01 00",
        "00 FF 00 00",
    ],
    ids=["packets", "escape", "empty sysex", "short smpte offset", "empty sequence number"],
)
def test_irregular_events_do_not_silence_the_audio(render_audio, irregular_event):
    samples = render_audio(
        mf.tokenize(make_midi_bytes(f"{irregular_event}  00 C0 50  00 90 45 64  8F 00 45 00"))
    )
    assert abs(measure_cents_offset(69, samples[: 2 * SAMPLE_RATE])) < render_audio.tolerance_cents
    assert np.abs(samples).max() > 10_000


@pytest.mark.parametrize("render_audio", ["fluidsynth"], indirect=True)
def test_multi_packet_sysex_tuning_is_applied(render_audio):
    tuning = "00 F0 08 7F 7F 08 08 03 7F 7F 40  00 F7 0C" + " 40" * 8 + " 68 40 40 F7"
    samples = render_audio(
        mf.tokenize(make_midi_bytes(f"{tuning}  00 C0 50  00 90 45 64  8F 00 45 00"))
    )
    assert measure_cents_offset(69, samples[: 2 * SAMPLE_RATE]) == pytest.approx(
        40, abs=render_audio.tolerance_cents
    )


def test_empty_piece_renders_one_second_of_silence(render_audio):
    assert render_audio([]).tolist() == [0] * SAMPLE_RATE


def test_piece_above_max_hours_raises_and_writes_no_file(tmp_path):
    with pytest.raises(mf.MidiFaithfulError, match=r"out\.wav: .* first 3 hours"):
        save_wav(mf.Tokens.from_stack(make_note_rows(60, seconds=4 * 3600)), tmp_path / "out.wav")
    assert not any(tmp_path.iterdir())


def test_built_in_synthesizer_rejects_too_many_voice_hours(without_fluidsynth, tmp_path):
    chord = [(0, pitch, 90, 0, LEAD_PROGRAM, 0) for pitch in range(128)]
    with pytest.raises(mf.MidiFaithfulError, match="add up to 128 hours"):
        save_wav(
            mf.Tokens.from_stack([*chord, (5, 7, 9, 0, 0, 3600 * TICKS_PER_SECOND)]),
            tmp_path / "o.wav",
        )
    assert not any(tmp_path.iterdir())
