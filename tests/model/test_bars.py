import zlib

import numpy as np
import pytest
import torch
from songs import make_song, make_tokens, make_version

import midifaithful as mf
from midifaithful.corpus.loader import WindowDataset, evaluation_batches
from midifaithful.corpus.packing import PackedSplit
from midifaithful.model.bars.features import BAR_FEATURES
from midifaithful.model.bars.pointer_mixture import PointerMixture
from midifaithful.model.bars.pointers import NUMBER_FIELD, POINTER_COUNT, PREVIOUS
from midifaithful.model.bars.tracker import BarTracker
from midifaithful.model.bars.tracker_state import SPAN_CLASS_COUNT
from midifaithful.model.config import ModelConfig
from midifaithful.model.music import MusicModel
from midifaithful.tokens import positions as bars
from midifaithful.tokens.events import NOTE_ON
from midifaithful.tokens.positions import (
    BAR_START,
    COLUMNS,
    KIND,
    LOOKAHEAD,
    PREDICTED_FIELDS,
    positions_of,
)
from midifaithful.tokens.row_columns import DATA1
from midifaithful.training.source import Inputs


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    model = MusicModel(ModelConfig(layers=1, heads=2, width=16, context=64, view="bars")).eval()
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.2)
    return model.requires_grad_(False)


def make_positions(seed, length=8):
    """Return the positions of a song with loose timing and controls, so that all features vary."""
    random = np.random.default_rng(seed)
    piece = make_tokens(make_version(make_song(seed, length), seed))
    controls = random.integers([3, 0, 0, 0, 0, 0], [7, 3, 128, 2, 1, 500], (8 * length, 6))
    controls[np.isin(controls[:, 0], (4, 6)), 2] = 0
    return positions_of(piece.edit(add=controls)).astype(np.int64)


def compute_features(rows, state):
    state = np.tile(state, (len(rows), 1, 1))
    return BarTracker(state, np.ones(state.shape[:2], bool), bars.PPQ).advance(rows)


def compute_nats(model, rows, state):
    return model(torch.from_numpy(rows), torch.from_numpy(compute_features(rows, state)))


@pytest.mark.parametrize("field", [field for field in PREDICTED_FIELDS if field != "span"])
@pytest.mark.parametrize("kind", [mf.Event.NOTE_ON, mf.Event.PITCH_BEND])
def test_each_field_sums_to_one_for_any_later_fields(model, field, kind):
    """Features are recomputed for each value, so a leak of this field or a later one fails."""
    piece, field_index = make_positions(0), PREDICTED_FIELDS.index(field)
    index = np.flatnonzero(piece[:, KIND] == kind)[-3]
    value_count = model.fields.heads[field].value_count
    rows = np.tile(piece[index - 2 : index + 1], (value_count, 1, 1))
    for later in PREDICTED_FIELDS[field_index + 1 :]:
        rows[:, -1, COLUMNS.index(later)] = np.random.default_rng(0).integers(96, size=value_count)
    rows[:, -1, COLUMNS.index(field)] = range(value_count)
    total = (-compute_nats(model, rows, piece[: index - 2])[:, -1, field_index]).exp().sum().item()
    assert total == pytest.approx(
        1 if bars.FIELD_APPLIES[kind, field_index] else value_count, abs=1e-4
    )


def test_long_spans_share_their_class_and_can_still_be_copied():
    scores = torch.randn(SPAN_CLASS_COUNT + 24 + POINTER_COUNT)
    scores[SPAN_CLASS_COUNT + 4 : SPAN_CLASS_COUNT + 24] = -50
    values = torch.arange(SPAN_CLASS_COUNT * 16)
    pointers = torch.tensor([3, 3, 199, 200, 777, 0, 1, 2]).expand(len(values), -1)
    spans = PointerMixture(
        scores.expand(len(values), -1), pointers, torch.ones(1), SPAN_CLASS_COUNT
    )
    probabilities = spans.log_prob(values).exp()
    assert probabilities.sum().item() == pytest.approx(1, abs=1e-4)
    torch.testing.assert_close(spans.logits[0].exp(), probabilities[:SPAN_CLASS_COUNT])
    assert probabilities[777] > 10 * probabilities[778]


def test_a_later_note_changes_no_earlier_prediction(model):
    piece = make_tokens(make_version(make_song(1, 6), 1))
    rows = piece.stack()
    positions = positions_of(piece).astype(np.int64)
    before = compute_nats(model, positions[None, -64:], positions[:-64])[0]
    notes = piece.notes()
    for note in range(len(notes) - 20, len(notes), 4):
        changed = rows.copy()
        changed[[notes.row[note], notes.end_row[note]], DATA1] = 100
        changed_positions = positions_of(mf.Tokens.from_stack(changed)).astype(np.int64)
        first = (changed_positions != positions).any(1)[-64:].argmax()
        after = compute_nats(model, changed_positions[None, -64:], changed_positions[:-64])[0]
        torch.testing.assert_close(after[:first], before[:first])
        assert not torch.allclose(after[first:], before[first:])


def test_window_features_equal_those_of_one_pass_from_the_start():
    piece = make_positions(2, 40)
    expected = compute_features(piece[None], piece[:0])[0]
    for start in np.random.default_rng(0).integers(len(piece) - 9, size=40):
        window = compute_features(piece[None, start : start + 9], piece[:start])[0]
        assert np.array_equal(window, expected[start : start + 9])


def test_pointers_reach_far_before_the_window():
    notes = make_song(3, 60)
    repeated = np.vstack((notes, np.add(notes, [16 * 60, 0, 0, 0])))
    piece = positions_of(make_tokens(repeated)).astype(np.int64)
    rows = piece[-200:]
    features = compute_features(rows[None], piece[:-200])[0]
    is_melody = (rows[:, KIND] == NOTE_ON) & (rows[:, bars.CHANNEL] == 0)
    pointer_values = BAR_FEATURES.select(features, "pointers")[:, NUMBER_FIELD * POINTER_COUNT]
    assert np.array_equal(pointer_values[is_melody], rows[is_melody, bars.NUMBER])


def test_only_infill_examples_have_a_lookahead_and_it_excludes_the_current_bar():
    packed = PackedSplit([make_tokens(make_song(seed, 64)) for seed in range(3)], "bars")
    for batch in (*evaluation_batches(packed, 64, 64), WindowDataset(packed, length=64).batch(0)):
        assert not (batch["state"][..., KIND] == LOOKAHEAD).any()
    # Each bar of this piece has one pitch, which no other bar has.
    scale = np.array(
        [(16 * bar + 2 * n, 1, bar + 1, n % 2) for bar in range(120) for n in range(8)]
    )
    windows = WindowDataset([make_tokens(scale)], "bars", length=64, batch_size=64, fills=True)
    rows, _, features = Inputs.of(batch := windows.batch(0), "bars")
    assert 8 < (batch["state"][..., KIND] == LOOKAHEAD).sum() < 32
    is_first_note = (rows[:, 2:, KIND] == NOTE_ON) & (rows[:, :-2, KIND] == BAR_START)
    pointers = BAR_FEATURES.select(features[:, 2:], "pointers").unflatten(-1, (-1, POINTER_COUNT))
    pointer_values = pointers[..., NUMBER_FIELD, : PREVIOUS + 1]
    pitch = rows[:, 2:, bars.NUMBER, None]
    assert (pointer_values > pitch)[is_first_note].any()
    assert not (pointer_values == pitch)[is_first_note].any()


@pytest.mark.parametrize("seed", range(4))
def test_any_rows_have_finite_gradients_in_bf16(seed):
    rows = np.random.default_rng(seed).integers(
        0, (11, 128, 128, 256, 256, 9 ** (2 * seed)), (400, 6)
    )
    windows = WindowDataset(
        [mf.Tokens.from_stack(rows)], "bars", length=64, batch_size=8, fills=True
    )
    rows, _, features = Inputs.of(windows.batch(0), "bars")
    model = MusicModel(ModelConfig(layers=1, heads=2, width=16, context=64, view="bars"))
    with torch.autocast("cpu", torch.bfloat16):
        nats = model(rows, features)
    nats.sum().backward()
    assert nats.max() < 100
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


def make_random_windows():
    """Return states, masks and rows of arbitrary positions, with and without a lookahead."""
    random = np.random.default_rng(0)
    positions = random.integers(0, [1, 4, 3, 3, 256, 9, 160, 30, 160, 2], (8, 900, len(COLUMNS)))
    positions[..., KIND] = random.choice([0] * 12 + [3, 5, 6, 7, 13, 14, 14, 15], (8, 900))
    positions[::2, :, [bars.OFFSET, bars.TRIM]] = bars.HALF_STEP_TICKS
    positions[:4, 400, KIND] = LOOKAHEAD
    positions[:4, 400, bars.SPAN] = 3
    return positions[:, :600], random.random((8, 600)) < 0.95, positions[:, 600:]


def test_features_are_those_on_which_stored_models_were_trained():
    """If this fails, the checkpoint format needs a new version."""
    state, mask, rows = make_random_windows()
    assert zlib.crc32(BarTracker(state, mask, bars.PPQ).advance(rows)) == 0xC047CB5A


def test_training_and_stepwise_sampling_compute_the_same_features():
    state, mask, rows = make_random_windows()
    rows = np.tile(rows, (1, 2, 1))  # Beyond the tracker's initial capacity.
    expected = np.full((*rows.shape[:2], BarTracker.feature_width + 1), -7, np.int16)
    BarTracker.write_features(state, mask, bars.PPQ, rows, expected)
    assert (expected[..., -1] == -7).all()
    tracker = BarTracker(state, mask, bars.PPQ)
    for index in range(rows.shape[1]):
        position = rows[:, index : index + 1]
        tracker.peek_features(np.zeros_like(position))
        assert np.array_equal(tracker.peek_features(position)[:, 0], expected[:, index, :-1])
        assert np.array_equal(tracker.advance(position)[:, 0], expected[:, index, :-1])


def test_part_state_describes_the_open_part():
    notes = np.array([(0, 8, 60, 0), (4, 1, 64, 0), (4, 8, 67, 0)])
    piece = positions_of(make_tokens(notes))
    state = piece[None, : np.flatnonzero(piece[:, KIND] == NOTE_ON)[-1] + 1]
    tracker = BarTracker(state, np.ones(state.shape[:2], bool), bars.PPQ)
    part = tracker.get_part_state()
    assert (part.note_count, part.onset_count, part.step_note_count, part.pitch) == (3, 2, 2, 67)
    assert part.grid_step == 12
    assert np.flatnonzero(tracker.find_sounding_pitches(18)).tolist() == [60, 67]
