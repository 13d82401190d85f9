import re
from importlib.resources import files
from itertools import combinations

import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.image import imread
from songs import make_tokens

import midifaithful as mf
from midifaithful.render.figure import _STYLE, PALETTE, create_figure
from midifaithful.render.piano_roll import save_piano_roll

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def draw_roll(monkeypatch, tmp_path):
    """Return a function that draws tokens to roll.png and returns the saved figure."""
    figures, original_savefig = [], Figure.savefig

    def record_figure(figure, *arguments, **options):
        figures.append(figure)
        original_savefig(figure, *arguments, **options)

    def draw_tokens(tokens, **options):
        save_piano_roll(tokens, tmp_path / "roll.png", **options)
        return figures[-1]

    monkeypatch.setattr(Figure, "savefig", record_figure)
    return draw_tokens


def test_demo_song_has_every_lane(draw_roll):
    figure = draw_roll(mf.tokenize(files("midifaithful.data") / "demo" / "song.mid"))
    _, lyrics, drums, *others = figure.axes
    assert [axes.get_ylabel() for axes in others] == ["Pedal", "Bend\ncents", "Tempo\nBPM"]
    assert [text.get_text() for text in lyrics.texts][2:5] == ["note", "I", "gave"]
    assert "Tambourine" in [label.get_text() for label in drums.get_yticklabels()]
    assert "Flute" in [text.get_text() for text in figure.legends[0].texts]


def test_karaoke_text_is_drawn_without_markup(draw_roll, cases):
    lyrics = draw_roll(mf.tokenize(cases / "karaoke.kar")).axes[1]
    assert [text.get_text() for text in lyrics.texts] == ["do", "re", "mi", "fa"]


def test_bent_note_is_drawn_at_its_sounding_pitch(draw_roll, tmp_path):
    rows = [
        (3, 0, 96, 0, 0, 0),
        (0, 60, 127, 0, 0, 960),
        (1, 60, 0, 0, 0, 960),
        (5, 7, 9, 0, 0, 960),
    ]
    notes = draw_roll(mf.Tokens.from_stack(rows)).axes[0]
    image = imread(tmp_path / "roll.png")[::-1, :, :3]

    def is_painted(seconds, pitch):
        x, y = notes.transData.transform((seconds, pitch)).astype(int)
        return np.allclose(image[y, x], to_rgb(PALETTE[0]), atol=0.02)

    points = ((1.5, 61), (1.5, 60), (0.9, 61), (2.1, 61))
    assert [is_painted(*point) for point in points] == [True, False, False, False]


def test_polygon_count_is_bounded_by_the_pixel_count(draw_roll):
    rows = np.tile([(0, 60, 90, 0, 0, 0), (1, 60, 0, 0, 0, 1)], (200_000, 1))
    figure = draw_roll(mf.Tokens.from_stack(rows, ppq=30_000))
    assert 1000 < sum(len(shapes.get_paths()) for shapes in figure.axes[0].collections) < 2000


@pytest.mark.parametrize(
    "rows",
    [
        [],
        [(0, 60, 90, 0, 0, 0)],
        [(0, 0, 1, 0, 0, 0), (0, 127, 1, 0, 0, 2**32 - 1)],
        np.random.default_rng(0).integers(0, (12, 128, 128, 256, 256, 3), (2000, 6)),
    ],
    ids=["empty", "an instant", "weeks long", "random"],
)
def test_image_height_is_bounded_for_any_rows(rows, tmp_path):
    save_piano_roll(mf.Tokens.from_stack(rows), tmp_path / "roll.png")
    assert 300 < len(imread(tmp_path / "roll.png")) < 2400


def test_title_is_not_parsed_as_mathtext(tmp_path):
    with create_figure(tmp_path / "plot.png") as figure:
        axes = figure.subplots()
        axes.semilogy([1, 1000])
        axes.set_title("$\\frac{$ 曲\udcff\x1b")
    assert axes.get_title("left") == "$\\frac{$ 曲??"
    assert "1,000" in [label.get_text() for label in axes.get_yticklabels()]


def test_track_names_and_bar_numbers_are_drawn(tmp_path, monkeypatch):
    monkeypatch.setitem(_STYLE, "svg.fonttype", "none")
    rows = [[0, 60, 80, 0, 0, 0], [0, 64, 80, 1, 0, 0], [1, 60, 0, 0, 0, 5000], [1, 64, 0, 1, 0, 0]]
    tokens = mf.Tokens.from_stack([]).edit(add=rows, track=[1, 2, 1, 2], names=["Left", "Right"])
    save_piano_roll(tokens, tmp_path / "roll.svg")
    texts = re.findall(r">([^<>]+)</text>", (tmp_path / "roll.svg").read_text())
    assert {"Acoustic Grand Piano: Left", "Acoustic Grand Piano: Right", "1", "3"} <= set(texts)
    assert tokens._repr_png_().startswith(b"\x89PNG")


def make_chord_tokens(repeat_count):
    """Return the bars C, Am, F and G, `repeat_count` times."""
    triads = [(48, 52, 55), (45, 48, 52), (41, 45, 48), (43, 47, 50)] * repeat_count
    return make_tokens(
        [(16 * bar, 16, pitch, 0) for bar, triad in enumerate(triads) for pitch in triad]
    )


def get_chord_texts(axes):
    return [text for text in axes.texts if re.fullmatch(r"[A-G]\S*", text.get_text())]


def test_chord_symbols_are_drawn_at_their_times(draw_roll):
    texts = get_chord_texts(draw_roll(make_chord_tokens(1), start_seconds=1).axes[0])
    assert [text.get_text() for text in texts] == ["C", "Am", "F", "G"]
    assert [text.get_position()[0] for text in texts] == pytest.approx([1, 2, 4, 6])


@pytest.mark.parametrize("repeat_count", [90, 900])
def test_chord_symbols_never_overlap(draw_roll, repeat_count):
    texts = get_chord_texts(draw_roll(make_chord_tokens(repeat_count)).axes[0])
    assert len(texts) >= 20
    boxes = [text.get_window_extent() for text in texts]
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))


def test_note_bits_color_each_note_as_the_color_bar_does(draw_roll, tmp_path):
    tokens = make_tokens([(0, 4, 60, 0), (2, 1, 36, 9), (4, 4, 64, 0), (8, 4, 67, 1)])
    figure = draw_roll(tokens, note_bits=[1, 0, 20, 10], start_seconds=0.5)
    color_bar = figure.axes[-1]
    assert (color_bar.get_ylabel(), color_bar.get_ylim()) == ("Surprise, bits", (0, 20))
    image = imread(tmp_path / "roll.png")[::-1, :, :3]

    def read_pixel(axes, point):
        x, y = axes.transData.transform(point).astype(int)
        return image[y, x]

    for point, bits in (((0.7, 64), 19.8), ((1.2, 67), 10)):
        expected = read_pixel(color_bar, (0.5, bits))
        assert read_pixel(figure.axes[0], point) == pytest.approx(expected, abs=0.04)


def test_note_bits_of_the_wrong_length_raise(tmp_path):
    with pytest.raises(mf.SettingsError, match="each of the 12 notes"):
        save_piano_roll(make_chord_tokens(1), tmp_path / "roll.png", note_bits=[1.0])
