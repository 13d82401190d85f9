"""A model that is biased towards a fault is still held to the prompt's habits."""

import numpy as np
import pytest
import torch
from songs import make_tokens

import midifaithful as mf
from midifaithful.tokens.timed import convert_from_timed_rows, convert_to_timed_rows


def load_biased_model(field, logits):
    """Return the starter model with `logits` added to the first output biases of `field`."""
    model = mf.load_model("starter", device="cpu")
    with torch.no_grad():
        model.network.fields.heads[field].out.bias[: len(logits)] += torch.as_tensor(logits)
    return model


@pytest.fixture(scope="module")
def piano():
    """Eight bars of random quarter notes over three octaves, with the pedal changed in each."""
    random = np.random.default_rng(0)
    notes = [(4 * beat, 4, random.integers(45, 82), 0) for beat in range(32)]
    pedal = [
        [5, 64, 127 * down, 0, 0, 1920 * bar + 60 * down] for bar in range(8) for down in (0, 1)
    ]
    return convert_from_timed_rows(
        np.vstack((convert_to_timed_rows(make_tokens(notes)), pedal)), 480
    )


def continue_prompt(model, prompt, **options):
    return model.generate(prompt=prompt, bars=8, samples=4, **options)


def test_plan_keeps_note_count_near_the_prompts(piano):
    for piece in continue_prompt(load_biased_model("kind", [4.0]), piano):
        assert piece.is_new[piece.notes().row].sum() < 2.5 * 32


@pytest.mark.parametrize("slope", [-0.1, 0.1])
def test_plan_keeps_register_near_the_prompts(piano, slope):
    model = load_biased_model("number", slope * torch.arange(128.0))
    for piece in continue_prompt(model, piano):
        pitches = piece.notes().pitch
        assert abs(pitches[-8:].mean() - pitches[:32].mean()) < 12


def test_stuck_sustain_pedal_is_released(piano):
    for piece in continue_prompt(load_biased_model("kind", [0.0] * 5 + [-15.0]), piano):
        lifts = piece.absolute_ticks()[
            (piece.event == mf.Event.CONTROL_CHANGE) & (piece.data2 < 64)
        ]
        assert lifts[8] < 11 * 1920


def test_stuck_pitch_bend_is_centred(piano):
    bends = [[3, 0, high, 0, 0, 1920 * bar + 10 * high] for bar in range(8) for high in (50, 64)]
    prompt = convert_from_timed_rows(np.vstack((convert_to_timed_rows(piano), bends[:-1])), 480)
    for piece in continue_prompt(load_biased_model("kind", [0.0] * 3 + [-15.0]), prompt):
        centred = piece.absolute_ticks()[(piece.event == mf.Event.PITCH_BEND) & (piece.data2 == 64)]
        assert centred[7] < 10 * 1920
