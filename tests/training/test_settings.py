import pytest
import torch

from midifaithful.errors import SettingsError
from midifaithful.training.settings import (
    choose_default_view,
    complete_settings,
    merge_options,
    read_options,
)

CPU = torch.device("cpu")


def test_toml_accepts_bom_crlf_and_flag_spelling(tmp_path):
    text = '\ufefftick-head = "Contin"\r\nevents = 4.1e6\r\n[loss_weights]\r\ntick = 2\r\n'
    (tmp_path / "run.toml").write_bytes(text.encode())
    expected = {"tick_head": "contin", "events": 4_100_000, "loss_weights": {"tick": 2.0}}
    assert read_options(tmp_path / "run.toml") == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"step = 3", "did you mean steps"),
        (b"steps = 2.5", "steps is 2.5; it must be an integer"),
        (b"steps = true", "an integer"),
        (b"dropout = nan", "from 0 to 0.9"),
        (b'augment = "no"', "true or false"),
        (b"steps = 1\nminutes = 1", "one budget"),
        (b'view = "all"', "choose from bars, full, pedal, notes"),
        (b"loss_weights.pitch = 1", "no field 'pitch'"),
        (b"steps = ", "Invalid value"),
        ("steps = 1".encode("utf-16"), "not UTF-8"),
    ],
)
def test_invalid_setting_error_names_the_file_and_the_cause(tmp_path, text, cause):
    (tmp_path / "run.toml").write_bytes(text)
    with pytest.raises(SettingsError, match=f"run.toml: .*{cause}"):
        read_options(tmp_path / "run.toml")


def test_budget_override_replaces_a_budget_in_another_unit():
    assert merge_options({"steps": 5, "seed": 1}, {"minutes": 2}) == {"minutes": 2, "seed": 1}


def test_default_budget_and_dropout_depend_on_corpus_size():
    small, medium, large = (complete_settings({}, CPU, events) for events in (2e3, 5e4, 1e9))
    assert small.events < medium.events < large.events <= 20e6
    assert (small.dropout > 0, large.dropout, large.preset) == (True, 0, "tiny")


def test_paper_preset_matches_the_publication_and_can_be_resized():
    paper = complete_settings({"preset": "paper"}, CPU, 1e9)
    sizes = paper.layers, paper.heads, paper.width, paper.context, paper.dropout
    assert sizes == (12, 12, 768, 512, 0.1)
    assert (paper.view, paper.tick_head, paper.augment) == ("notes", "bitwise", False)
    assert complete_settings({"preset": "paper", "width": 128}, CPU, 1e9).heads == 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"heads": 3}, "multiple of twice"),
        ({"activation": "abs"}, "chained head takes no"),
        ({"view": "bars", "tick_head": "bitwise"}, "no ticks.*--view full"),
    ],
)
def test_conflicting_settings_are_rejected(options, cause):
    with pytest.raises(SettingsError, match=cause):
        complete_settings(options, CPU, 1e6)


@pytest.mark.parametrize("preset", ["tiny", "base"])
def test_default_head_size_supports_flash_attention(preset):
    for width in range(32, 8193, 32):
        heads = complete_settings({"preset": preset, "width": width}, CPU, 1e9).heads
        assert (width // heads <= 256, width // heads % 8) == (True, 0), width
    assert complete_settings({"preset": preset, "width": 1280}, CPU, 1e9).heads == 20


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "bars"),
        ({"loss_weights": {"span": 2}}, "bars"),
        ({"loss_weights": {"data1": 2}}, "full"),
        ({"tick_head": "chained"}, "full"),
        ({"paper": True}, "full"),
    ],
)
def test_default_view_has_the_fields_that_the_options_use(options, expected):
    assert choose_default_view(options) == expected
