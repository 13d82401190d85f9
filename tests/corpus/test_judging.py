import mido
import numpy as np
import pytest
from scipy.stats import wasserstein_distance
from songs import CHANNEL, PITCH, START, make_song, make_song_file, make_tokens, make_version

import midifaithful as mf
from midifaithful.analysis.classifier_auc import estimate_classifier_auc
from midifaithful.analysis.measures import (
    compute_continuity,
    compute_measures,
    compute_range_measures,
)
from midifaithful.analysis.simultaneity import count_intervals_between_channels, find_clashes
from midifaithful.tokens.row_columns import DELTA_TICKS


def test_measures_match_known_values():
    tune = [
        (16 * bar + 4 * beat, 4, pitch, 0)
        for bar in range(4)
        for beat, pitch in enumerate((60, 62, 64, 65))
    ]
    result = compute_measures(make_tokens([*tune, (0, 4, 49, 1), (4, 4, 48, 1)]))
    assert (result.grid, result.pitch_range, result.parts, result.parts_kept) == (1, 17, 2, 0.5)
    assert (result.key, result.repetition, result.note_length) == pytest.approx(
        (17 / 18, 3 / 5, 0.45)
    )
    assert result.polyphony == pytest.approx(18 / 16)


@pytest.mark.parametrize(
    ("seed", "expected"),
    list(
        enumerate(
            [(0.8151, 3.3464, 50, 1.3275), (0.792, 3.3663, 50, 1.3987), (0.7961, 3.3584, 50, 1.377)]
        )
    ),
)
def test_measures_agree_with_muspy(seed, expected):
    """The values are those that muspy 0.5.0 gives for the same files."""
    notes = make_song(seed)
    result = compute_measures(mf.tokenize(make_song_file(notes[notes[:, CHANNEL] != 9])))
    shared = result.key, result.pitch_class_entropy, result.pitch_range, result.polyphony
    assert shared == pytest.approx(expected, abs=1e-4)


def test_distances_separate_corrupted_music_from_similar_music():
    random = np.random.default_rng(0)
    real, similar = ([make_song(seed, 8) for seed in seeds] for seeds in (range(40), range(40, 60)))
    broken = [notes[(notes[:, CHANNEL] == 0) | (notes[:, START] < 40)] for notes in similar]
    for notes in broken:
        notes[:, START] += random.random(notes.shape)[:, START]
    close, far = (
        mf.judge([*map(make_tokens, side)], [*map(make_tokens, real)]) for side in (similar, broken)
    )
    assert all(
        comparison.distance <= 2 * comparison.between_halves + 0.5
        for comparison in close.features.values()
    )
    assert all(far.features[name].distance > 10 for name in ("grid", "parts_kept", "density"))
    judged_values, real_values = close.values["density"]
    assert close.features["density"].distance == pytest.approx(
        wasserstein_distance(judged_values, real_values) / real_values.std()
    )


def test_command_reports_both_sides_and_the_copied_fraction(tmp_path, run_mf):
    for directory, seeds in (("new", (0, 50)), ("real", range(6))):
        (tmp_path / directory).mkdir()
        for seed in seeds:
            notes = make_song(seed)
            (tmp_path / directory / f"{seed}.mid").write_bytes(
                make_song_file(notes[notes[:, CHANNEL] == 0])
            )
    result = run_mf(
        "judge", tmp_path / "new", tmp_path / "real", "--json", "--png", tmp_path / "a.png"
    ).json()
    assert result["copied"] == pytest.approx(0.5, abs=0.05)
    assert result["features"]["grid"] == {
        "src": 1,
        "reference": 1,
        "distance": 0,
        "between_halves": 0,
    }
    assert (tmp_path / "a.png").stat().st_size > 10_000


BAR_TICKS = 1920
TRIADS = {"C": (60, 64, 67), "F": (60, 65, 69), "G": (59, 62, 67)}


def make_progression(symbols):
    """Return a triad for each bar on channel 0, over its root on channel 1."""
    roots = {"C": 36, "F": 41, "G": 43}
    notes = []
    for bar, symbol in enumerate(symbols):
        notes += [(16 * bar, 16, pitch, 0) for pitch in TRIADS[symbol]]
        notes += [(16 * bar + 4 * beat, 4, roots[symbol], 1) for beat in range(4)]
    return np.array(notes, float)


def test_harmonic_measures_match_known_values():
    notes = make_progression("CCFGCCFG")
    result = compute_measures(make_tokens(notes))
    assert (result.chord_changes, result.new_bars) == (5 / 8, 6 / 16)
    assert (result.clashes, result.transposition_gain, result.new_rhythms) == (0, 0, 2 / 16)
    # The top voice moves 0 2 2 0 0 2 2, and the bass moves 5 2 7 5 2 in 31 intervals.
    assert (result.interval, result.steps) == pytest.approx((29 / 38, 6 / 38))
    notes[notes[:, CHANNEL] == 1, PITCH] += 1
    transposed = compute_measures(make_tokens(notes))
    assert transposed.clashes == 32 / 56
    # The bass was a unison, a third and a fifth below the triad, and is now 1, 3 and 6 away.
    assert (result.consonance, transposed.consonance, transposed.transposition_gain) == (1, -1, 2)


def test_simultaneities_match_brute_force():
    random = np.random.default_rng(0)
    notes = make_tokens(random.integers((0, 1, 40, 0), (200, 9, 80, 4), (300, 4))).notes()
    times = notes.start[:, None] + 0.035
    is_held = (notes.start <= times) & (notes.end > times)
    intervals = (notes.pitch - notes.pitch[:, None]) % 12
    order_keys = notes.start_tick * 128 + notes.pitch
    is_earlier = order_keys < order_keys[:, None]
    expected_clashes = (is_held & is_earlier & np.isin(intervals, (1, 11))).any(axis=1)
    assert find_clashes(notes).tolist() == expected_clashes.tolist()
    expected_counts = np.zeros((4, 12), int)
    for note, channel in enumerate(notes.channel):
        is_other = is_held[note] & (notes.channel != channel)
        for _, interval in set(
            zip(notes.channel[is_other], intervals[note, is_other], strict=True)
        ):
            expected_counts[channel, interval] += 1
    assert count_intervals_between_channels(notes).tolist() == expected_counts.tolist()


def test_range_measures_count_repeats_of_earlier_bars_and_ignore_later_bars():
    tokens = make_tokens(make_progression("CFCGFF"))
    result = compute_range_measures(tokens, 2 * BAR_TICKS, 4 * BAR_TICKS)
    assert (result.new_bars, result.repetition, result.density) == (0.5, 0, 14 / 4)
    shorter = make_tokens(make_progression("CFCG"))
    np.testing.assert_equal(result, compute_range_measures(shorter, 2 * BAR_TICKS, 4 * BAR_TICKS))


def test_continuity_matches_known_values():
    notes = make_progression("CCC")
    tokens = make_tokens(notes[(notes[:, START] < 32) | (notes[:, CHANNEL] == 1)])
    result = compute_continuity(tokens, 0, 2 * BAR_TICKS, 3 * BAR_TICKS)
    assert result == pytest.approx((4 / 7, 0.5, 0, 5 / 27**0.5, 2 / 13**0.5))


def test_measures_ignore_resolution_track_names_and_chord_markers():
    tokens = make_tokens(make_progression("CCFG"))
    rows = tokens.stack()
    rows[:, DELTA_TICKS] *= 4
    midi_file = mf.to_mido(mf.Tokens.from_stack(rows, ppq=1920))
    for track in midi_file.tracks:
        track.insert(0, mido.MetaMessage("track_name", name="Melody"))
        track.insert(0, mido.MetaMessage("marker", text="F#m7"))
    assert compute_measures(mf.from_mido(midi_file)) == pytest.approx(compute_measures(tokens))


def shuffle_pitches(notes, random):
    for bar in np.unique(notes[:, START] // 16):
        is_selected = (notes[:, START] // 16 == bar) & (notes[:, CHANNEL] != 9)
        notes[is_selected, PITCH] = random.permutation(notes[is_selected, PITCH])
    return notes


def loop_first_bar(notes, _):
    looped = np.tile(notes[notes[:, START] < 16], (8, 1))
    looped[:, START] += 16 * np.arange(8).repeat(len(looped) // 8)
    return looped


def transpose_one_part(notes, random):
    notes[notes[:, CHANNEL] == 1, PITCH] += random.integers(1, 12)
    return notes


def make_tonal_song(seed, bars=8):
    """Return random chords and their roots, under a melody of chord tones."""
    random = np.random.default_rng(seed)
    symbols = random.choice(list(TRIADS), bars)
    melody = [
        (step, 1, 12 + random.choice(TRIADS[symbols[step // 16]]), 2)
        for step in np.flatnonzero(random.random(16 * bars) < 0.4)
    ]
    return np.vstack((make_progression(symbols), melody))


@pytest.mark.parametrize("corrupt", [shuffle_pitches, loop_first_bar, transpose_one_part])
def test_classifier_detects_corrupted_music(corrupt):
    random = np.random.default_rng(0)
    real = [make_tokens(make_tonal_song(seed)) for seed in range(15)]
    corrupted = [make_tokens(corrupt(make_tonal_song(seed), random)) for seed in range(15)]
    result = mf.judge(corrupted, real)
    assert result.auc_interval[0] > 0.5
    assert result.auc > 0.9


def test_classifier_cannot_separate_real_music_by_length():
    short = [make_tokens(make_tonal_song(seed, 2 + seed % 4)) for seed in range(30)]
    long = [make_tokens(make_tonal_song(seed, 12)) for seed in range(30, 60)]
    result = mf.judge(long, short)
    assert result.auc_interval[0] < 0.5 < result.auc_interval[1]
    assert result.auc == pytest.approx(0.5, abs=0.15)


def test_classifier_cannot_recognize_a_song_from_its_versions():
    song_ids = np.arange(60).repeat(4)
    features = np.random.default_rng(0).normal(size=(60, 8))[song_ids]
    auc, _ = estimate_classifier_auc(features, song_ids % 2 == 0, song_ids)
    assert auc == pytest.approx(0.5, abs=0.15)


def test_versions_of_one_song_are_too_few_songs_for_the_classifier():
    versions = [make_tokens(make_version(make_song(0), seed)) for seed in range(6)]
    assert mf.judge(versions, [make_tokens(make_song(seed)) for seed in range(1, 7)]).auc is None
