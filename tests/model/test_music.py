import numpy as np
import pytest
import torch

from midifaithful.distributions import HEADS
from midifaithful.model.backbone import RelativeAttention
from midifaithful.model.config import ModelConfig
from midifaithful.model.kv_cache import KeyValueCache
from midifaithful.model.layers import SummedEmbedding
from midifaithful.model.music import MusicModel
from midifaithful.model.rows.features import FIELD_ORDER, KEY_CLASS_COUNT, ROW_FEATURES
from midifaithful.model.rows.tracker import RowTracker
from midifaithful.tokens.events import CONTROL_CHANGE, DRUM_KIT, FIELD_SIZES, FIELDS
from midifaithful.tokens.row_columns import DATA1, DATA2, DELTA_TICKS, EVENT, INSTRUMENT
from midifaithful.tokens.state import EMPTY_STATE, advance_state
from midifaithful.training.settings import complete_settings

BOTH_MODELS = pytest.mark.parametrize("paper", [False, True], ids=["default", "paper"])


def make_random_model(**options):
    torch.manual_seed(0)
    model = MusicModel(ModelConfig(layers=2, heads=2, width=16, context=48, **options)).eval()
    for weight in model.parameters():
        torch.nn.init.normal_(weight, std=0.2)
    return model


def make_random_rows(seed, length=48):
    """Return mostly notes on a few keys and channels, so that rows repeat earlier ones."""
    random = np.random.default_rng(seed)
    rows = random.integers(0, [2, 6, 128, 2, 1, 300], (length, 6))
    is_arbitrary = random.random(length) < 0.3
    rows[is_arbitrary] = random.integers(0, (*FIELD_SIZES[:5], 5000), (is_arbitrary.sum(), 6))
    return rows


def compute_features(rows, state=EMPTY_STATE, ppq=220):
    tracker = RowTracker(state[None], np.ones((1, len(state)), bool), ppq)
    return torch.from_numpy(tracker.advance(np.array(rows)[None]))


@torch.no_grad()
def compute_nats(model, rows):
    return model(torch.from_numpy(rows)[None], compute_features(rows))[0]


@BOTH_MODELS
@pytest.mark.parametrize("field", FIELD_ORDER)
def test_a_later_row_or_field_changes_no_earlier_prediction(paper, field):
    model, rows = make_random_model(paper=paper, relations=not paper), make_random_rows(1)
    earlier_columns = [FIELDS.index(name) for name in FIELD_ORDER[: FIELD_ORDER.index(field)]]
    before = compute_nats(model, rows)
    for row in range(0, len(rows), 5):
        changed = np.concatenate((rows[:row], make_random_rows(row + 2)[row:]))
        changed[row, earlier_columns] = rows[row, earlier_columns]
        after = compute_nats(model, changed)
        torch.testing.assert_close(after[:row], before[:row])
        torch.testing.assert_close(after[row, earlier_columns], before[row, earlier_columns])
        assert not torch.allclose(after[row:], before[row:])


@BOTH_MODELS
@pytest.mark.parametrize("column", range(5), ids=FIELDS[:5])
def test_each_field_sums_to_one_over_its_whole_range(paper, column):
    """Features are recomputed for each value, so a leak of the field itself fails."""
    model, size = make_random_model(paper=paper, relations=not paper), FIELD_SIZES[column]
    rows = np.tile(make_random_rows(3, 12), (size, 1, 1))
    rows[:, -1] = 0, 3, 50, 1, 0, 10
    rows[:, -1, column] = range(size)
    tracker = RowTracker(np.zeros((size, 0, 6), np.int64), np.zeros((size, 0), bool), 220)
    nats = model(torch.from_numpy(rows), torch.from_numpy(tracker.advance(rows)))
    assert (-nats[:, -1, column]).exp().sum().item() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("head", HEADS)
def test_every_tick_head_has_finite_gradients_on_any_rows_in_bf16(head):
    rows = np.random.default_rng(0).integers(0, FIELD_SIZES, (48, 6))
    model = MusicModel(ModelConfig(layers=1, heads=2, width=16, context=48, tick_head=head))
    with torch.autocast("cpu", torch.bfloat16):
        model(torch.from_numpy(rows)[None], compute_features(rows)).sum().backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


@BOTH_MODELS
def test_cached_and_uncached_hidden_vectors_agree(paper):
    model, features = (
        make_random_model(paper=paper, relations=not paper),
        compute_features(make_random_rows(4)),
    )
    cache = KeyValueCache(model.config, len(features), torch.device("cpu"))
    spans = [slice(0, 20), slice(20, 30), *(slice(i, i + 1) for i in range(30, 48))]
    with torch.no_grad():
        parts = [
            model.compute_hidden_states(
                features[:, span], cache.reserve_run(span.stop - span.start)
            )
            for span in spans
        ]
        torch.testing.assert_close(torch.cat(parts, 1), model.compute_hidden_states(features))


def test_bf16_attention_on_the_cpu_agrees_with_the_fused_kernel():
    model, features = make_random_model(), compute_features(make_random_rows(5))
    with torch.autocast("cpu", torch.bfloat16):
        rounded = model.compute_hidden_states(features)
    torch.testing.assert_close(
        rounded.float(), model.compute_hidden_states(features), atol=0.02, rtol=0
    )


def test_relative_attention_matches_its_formula():
    torch.manual_seed(0)
    attention = RelativeAttention(ModelConfig(layers=1, heads=1, width=4, context=8))
    content_bias, distance_bias = torch.nn.init.normal_(attention.biases).view(2, 4)
    projected = torch.randn(1, 5, 3, 1, 4)
    queries, keys, values = projected[0, :, :, 0].unbind(1)
    for i in range(5):
        angles = torch.outer(i - torch.arange(i + 1.0), torch.tensor([1, 0.01]))
        distances = attention.project(torch.cat([angles.sin(), angles.cos()], -1))
        scores = keys[: i + 1] @ (queries[i] + content_bias) + distances @ (
            queries[i] + distance_bias
        )
        expected = (scores / 2).softmax(0) @ values[: i + 1]
        torch.testing.assert_close(attention(projected, None, 0)[0, 0, i], expected)


def test_summed_embedding_by_matmul_equals_the_lookup():
    lookup, classes = SummedEmbedding([3, 5, 2], 8), torch.tensor([[0, 4, 1], [2, 2, 0]])
    torch.testing.assert_close(lookup.sum_by_matmul(classes + lookup.offsets), lookup(classes))


@pytest.mark.parametrize("ppq", [220, 1920])
def test_features_stay_below_their_class_counts_on_any_rows(ppq):
    random = np.random.default_rng(0)
    rows = random.integers(0, FIELD_SIZES, (5000, 6))
    rows[:, DELTA_TICKS] >>= random.integers(0, 33, len(rows))
    features = compute_features(rows, ppq=ppq)
    for groups in (FIELD_ORDER, ("context",)):
        classes = ROW_FEATURES.select(features, groups[0], groups[-1])
        assert classes.min() >= 0
        assert (classes < torch.tensor(ROW_FEATURES.get_class_counts(*groups))).all()
    assert ROW_FEATURES.select(features, "by_channel", "by_key").max() < KEY_CLASS_COUNT


def test_recent_pitches_are_of_one_channel_and_exclude_drums():
    rows = [[0, 60, 80, 0, 0, 0], [0, 40, 80, 1, 33, 0], [0, 36, 80, 9, 128, 0]]
    rows += [
        [1, 60, 0, 0, 0, 9],
        [0, 64, 80, 0, 0, 0],
        [0, 38, 80, 9, 128, 0],
        [0, 67, 80, 0, 0, 0],
    ]
    notes = ROW_FEATURES.select(compute_features(rows), "notes")[0]
    assert notes[-1, :4].tolist() == [67, 64, 60, -1]
    assert (notes[-2] == -1).all()


def test_the_lag_match_is_the_row_that_followed_the_same_rows_before():
    riff = [[0, pitch, 80, 0, 0, 100] for pitch in (60, 62, 60, 65, 67)]
    matched_keys = ROW_FEATURES.select(compute_features(riff * 4), "key_match_classes")[
        0, 10:
    ].argmax(-1)
    assert matched_keys.tolist() == [60, 62, 60, 65, 67] * 2


def test_a_windows_state_gives_its_sounding_notes_pedal_and_bar_phase():
    rows = np.array(
        [
            [9, 3, 2, 0, 0, 0],
            [5, 64, 127, 0, 0, 100],
            [0, 60, 80, 0, 0, 500],
            [0, 64, 80, 0, 0, 150],
            [1, 64, 0, 0, 0, 30],
            [0, 67, 80, 0, 0, 30],
        ]
    )
    full_pass, window = (
        compute_features(rows),
        compute_features(rows[5:], advance_state(EMPTY_STATE, rows[:5])),
    )
    assert ROW_FEATURES.select(window, "sounding_pitches")[0, 0].nonzero().tolist() == [[60]]
    # A state has no lag match, which needs the rows themselves.
    context = ROW_FEATURES.select(window, "pedal", "voice_count")[0, 0]
    assert torch.equal(context, ROW_FEATURES.select(full_pass, "pedal", "voice_count")[0, 5])
    assert context[2] == (780 - 3 * 220) * 4 // 220


@pytest.mark.parametrize("seed", range(10))
def test_sounding_features_agree_between_one_pass_and_a_window_at_any_offset(seed):
    random = np.random.default_rng(seed)
    rows = random.integers([0, 60, 0, 0, 0, 0], [2, 63, 9, 3, 2, 90], (150, 6))
    rows[:, INSTRUMENT] *= DRUM_KIT
    for index in random.integers(150, size=25):
        rows[index, EVENT] = CONTROL_CHANGE
        rows[index, DATA1] = random.choice([64, 66, 120, 121, 123, 127])
        rows[index, DATA2] = random.choice([0, 127])

    def select_sounding_features(features):
        is_held = [
            ROW_FEATURES.select(features, name) >= KEY_CLASS_COUNT // 2
            for name in ("key_age_classes", "channel_age_classes", "chroma_age_classes")
        ]
        counts = [
            ROW_FEATURES.select(features, name, name)
            for name in ("voice_count", "channel_voice_count", "sounding_pitches")
        ]
        return torch.cat([*is_held, *counts], -1)[0]

    full_pass = select_sounding_features(compute_features(rows))
    for offset in range(150):
        window = compute_features(rows[offset:], advance_state(EMPTY_STATE, rows[:offset]))
        assert torch.equal(select_sounding_features(window), full_pass[offset:])


@pytest.mark.parametrize(
    ("preset", "min_count", "max_count"),
    [("tiny", 1e6, 1.5e6), ("base", 85e6, 95e6), ("paper", 92e6, 94e6)],
)
def test_presets_have_their_stated_sizes(preset, min_count, max_count, monkeypatch):
    settings = complete_settings({"preset": preset}, torch.device("cpu"), 1e6)
    monkeypatch.setattr(torch.nn.Linear, "reset_parameters", lambda self: None)
    monkeypatch.setattr(torch.nn.init, "normal_", lambda *arguments, **options: None)
    assert min_count < MusicModel(settings).count_parameters() <= max_count
