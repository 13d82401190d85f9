"""The page in Chromium, through the jobs that its users do."""

import io
import re
import shlex
import shutil
import time
from collections import Counter
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import mido
import pytest
from fill_properties import is_note_on, read_events
from playwright.sync_api import expect, sync_playwright

import midifaithful as mf
from midifaithful.corpus.catalog import Catalog

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
TIMEOUT_SECONDS = 180
"""The first job on a machine compiles its kernels."""
BARS_IN_VIEW = 12
INVALID_CHORD = "H7"
PLAIN, SHARED, BENT, PEDALLED = 69, 61, 71, 76
"""The pitches that `make_tones` sounds."""

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="the browser tests need chromium on PATH")
expect.set_options(timeout=1000 * TIMEOUT_SECONDS)


@pytest.fixture(scope="module")
def context():
    with sync_playwright() as playwright:
        # Audio is rendered in real time, but does not reach the speakers.
        browser = playwright.chromium.launch(
            executable_path=CHROMIUM, args=["--disable-audio-output"]
        )
        context = browser.new_context(
            viewport={"width": 1366, "height": 768},
            permissions=["clipboard-read", "clipboard-write"],
        )
        context.set_default_timeout(1000 * TIMEOUT_SECONDS)
        context.add_init_script(path=Path(__file__).with_name("browser_probes.js"))
        yield context


@pytest.fixture(scope="module")
def server(start_server, source_directory):
    with start_server(source_directory) as running:
        yield running


@pytest.fixture
def page(context, server):
    """The open page. The test fails on any script error, and on any request to another server."""
    page, problems, address = context.new_page(), [], server.access.url.partition("?")[0]
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda line: "Policy" in line.text and problems.append(line.text))
    page.on("request", lambda request: request.url.startswith(address) or problems.append(request))
    page.goto(server.access.url)
    expect(page.get_by_role("table")).to_be_visible()
    yield page
    page.close()
    assert problems == []


def make_tones(name="Plain"):
    """Return a file of four held tones without reverb, at two bars a second."""

    def make_track(track_name, channel, pitch, length, *setup):
        messages = [
            mido.Message("program_change", program=79),
            mido.Message("control_change", control=91, value=0),
            *setup,
            mido.Message("note_on", note=pitch, velocity=100),
            mido.Message("note_off", note=pitch, time=length),
        ]
        track = [message.copy(channel=channel) for message in messages]
        return [mido.MetaMessage("track_name", name=track_name), *track]

    long, pedal = 1920 * 1000, mido.Message("control_change", control=64, value=127)
    tracks = [
        [mido.MetaMessage("set_tempo", tempo=125_000), mido.MetaMessage("lyrics", text=name)],
        make_track(name, 0, PLAIN, long),
        make_track("Shared", 0, SHARED, long),
        make_track("Bent", 1, BENT - 2, long, mido.Message("pitchwheel", pitch=8191)),
        make_track("Pedalled", 2, PEDALLED, 10, pedal),
    ]
    mido.MidiFile(tracks=list(map(mido.MidiTrack, tracks))).save(file=(output := io.BytesIO()))
    return output.getvalue()


def get_button(page, name):
    return page.get_by_role("button", name=name, exact=isinstance(name, str))


def get_take(page, number):
    return get_button(page, re.compile(f"^Take {number} "))


def wait_until(page, script, condition, argument=None):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition(value := page.evaluate(script, argument)):
        assert time.monotonic() < deadline, f"{script} is still {value}"
        page.wait_for_timeout(20)


def wait_for_pitches(page, *expected):
    pitches = [PLAIN, SHARED, BENT, PEDALLED]
    wait_until(page, "listAudiblePitches", lambda found: set(found) == set(expected), pitches)


def drop_file(page, name, data):
    script = """([name, bytes]) => {
        const transfer = new DataTransfer();
        transfer.items.add(new File([new Uint8Array(bytes)], name));
        return transfer;
    }"""
    page.dispatch_event(
        "body", "drop", {"dataTransfer": page.evaluate_handle(script, [name, list(data)])}
    )


def open_song(page, name, data):
    drop_file(page, name, data)
    expect(page).to_have_title(f"{name} · MIDI Faithful")
    expect(page.get_by_role("form", name="Compose")).to_be_visible()


def drag_over_bars(page, first_bar, last_bar, part_name=None):
    """Drag along a part's lane, or else along the ruler."""
    ruler = page.get_by_label("Bar ruler").bounding_box()
    row = get_button(page, f"Select {part_name}").bounding_box() if part_name else ruler
    for bar, press in ((first_bar, page.mouse.down), (last_bar, page.mouse.up)):
        x = ruler["x"] + ruler["width"] * (bar - 0.5) / BARS_IN_VIEW
        page.mouse.move(x, row["y"] + row["height"] / 2)
        press()


def make_takes(page, count=1, first_number=1):
    page.get_by_role("spinbutton", name="Takes").fill(str(count))
    page.get_by_role("spinbutton", name="Seed").fill("1")
    get_button(page, re.compile("^Make ")).click()
    error = page.get_by_role("alert").filter(has_not_text=INVALID_CHORD)
    expect(get_take(page, first_number).or_(error)).to_be_visible()
    assert page.get_by_role("alert").all_inner_texts() == []


def download(page, name="Download song"):
    with page.expect_download() as event:
        get_button(page, name).click()
    return event.value.suggested_filename, event.value.path().read_bytes()


def list_onsets(data):
    """Return the tick, track, pitch and velocity of each note-on, as mido reads them."""
    return Counter(
        (tick, track, message.note, message.velocity)
        for tick, track, message in read_events(data)
        if is_note_on(message)
    )


def repeat_take(page, run_mf, directory, monkeypatch):
    """Run the selected take's command, and return the file that it writes."""
    monkeypatch.chdir(directory)
    if get_button(page, "Download its input").count():
        name, data = download(page, "Download its input")
        Path(name).write_bytes(data)
    get_button(page, "Copy command").click()
    expect(page.get_by_text("Command copied.")).to_be_visible()
    program, *arguments = shlex.split(page.evaluate("navigator.clipboard.readText()"))
    result = run_mf(*arguments)
    assert (program, result.status) == ("mf", 0), result.err
    return Path(arguments[arguments.index("-o") + 1]).read_bytes()


def test_browse_search_sort_and_follow_versions(page):
    names = page.locator("tbody bdi")
    expect(names).to_have_text(["song (2).mid", "song.mid", "truncated.mid", "waltz.mid"])
    for _ in range(2):
        get_button(page, "Repairs").click()
    expect(names.first).to_have_text("truncated.mid")
    page.get_by_label("Search pieces").fill("(.*")
    expect(page.get_by_text("No piece matches")).to_be_visible()
    page.get_by_label("Search pieces").fill('d minor "acoustic bass" song')
    expect(names).to_have_count(2)
    names.get_by_text("song.mid").click()
    expect(page.get_by_text(re.compile(r"^D minor · \d+ BPM"))).to_be_visible()
    page.get_by_role("list", name="Other versions").get_by_role("button").click()
    expect(page.locator("tr[aria-current=true] bdi")).to_have_text("song (2).mid")
    get_button(page, "1 file skipped").click()
    expect(page.get_by_text("text.mid")).to_be_visible()


def test_table_of_17000_pieces_renders_only_rows_in_view(
    context, start_server, song_path, monkeypatch
):
    catalog = Catalog([song_path])
    catalog.entries = [replace(catalog.entries[0], path=f"{n}.mid", song=n) for n in range(17_000)]
    monkeypatch.setattr("midifaithful.web.server.Catalog", lambda *_: catalog)
    with start_server() as server, context.new_page() as tab:
        tab.goto(server.access.url)
        expect(tab.get_by_text("17,000 pieces")).to_be_visible()
        tab.locator(".table-scroller").evaluate("element => element.scrollTo(0, 1e9)")
        expect(tab.get_by_text("16999.mid")).to_be_in_viewport()
        assert tab.get_by_role("row").count() < 100


def test_playback_has_bends_pedal_mute_solo_seek_and_loop(page):
    open_song(page, "tones.mid", make_tones())
    page.keyboard.press("Space")
    wait_until(page, "getPlayheadPercent", lambda percent: percent > 100 / BARS_IN_VIEW)
    wait_for_pitches(page, PLAIN, SHARED, BENT, PEDALLED)
    get_button(page, "Mute Plain").click()
    wait_for_pitches(page, SHARED, BENT, PEDALLED)
    get_button(page, "Solo Bent").click()
    wait_for_pitches(page, BENT)
    page.keyboard.press("Space")
    wait_for_pitches(page)

    page.keyboard.press("Home")
    drag_over_bars(page, 7, 7)
    bar_number = page.get_by_role("timer").locator("b").first
    expect(bar_number).to_have_text("7")
    page.keyboard.press("Space")
    wait_for_pitches(page, BENT)  # The note and the bend both began before this bar.

    page.keyboard.press("Space")
    page.get_by_label("To bar").fill("3")
    page.keyboard.press("Shift+Tab")
    page.keyboard.type("3")
    get_button(page, "Loop").click()
    expect(bar_number).to_have_text("3")
    page.keyboard.press("Space")
    positions = []

    def has_wrapped_twice(percent):
        positions.append(percent)
        return sum(after < before for before, after in pairwise(positions)) >= 2

    wait_until(page, "getPlayheadPercent", has_wrapped_twice)
    assert bar_number.inner_text() == "3"
    wait_for_pitches(page, BENT)


def test_switching_takes_changes_the_sound_while_playing(page):
    open_song(page, "tones.mid", make_tones())
    drag_over_bars(page, 1, 2, "Shared")  # The held note goes, so the take is silent later on.
    page.keyboard.press("Space")
    wait_for_pitches(page, PLAIN, SHARED, BENT, PEDALLED)
    get_button(page, "Solo Shared").click()
    make_takes(page)
    drag_over_bars(page, 10, 10)
    wait_for_pitches(page)
    page.keyboard.press("0")
    wait_for_pitches(page, SHARED)
    page.keyboard.press("1")
    wait_for_pitches(page)
    expect(get_button(page, "Pause")).to_be_visible()


def test_text_stays_text_and_a_note_shows_its_rows(page):
    drop_file(page, "<i>.mid", b"not music")
    expect(page.get_by_role("alert")).to_contain_text("<i>.mid: not MIDI")
    get_button(page, "Dismiss").click()
    name = "<img src=x> &amp;"
    open_song(page, "<b>.mid", make_tones(name))
    expect(get_button(page, f"Select {name}")).to_contain_text(name)
    assert page.locator("main img").count() == 0
    assert download(page) == ("_b_.mid", make_tones(name))

    roll = page.get_by_label("Piano roll")
    height = roll.bounding_box()["height"]
    # The roll spans 30 semitones, centred between middle C and the highest note.
    top_pitch = (60 + PEDALLED + 1 + 30) / 2
    roll.click(position={"x": 300, "y": height * (top_pitch - SHARED - 0.5) / 30})
    rows = page.get_by_label("Selected note").get_by_role("row")
    expect(rows.nth(0).get_by_role("columnheader")).to_have_text(["row", "seconds", *mf.FIELDS])
    expect(rows.nth(1).get_by_role("cell")).to_contain_text(
        ["NOTE_ON", "61", "100", "0", "79", "0"]
    )
    expect(rows.nth(2)).to_contain_text("NOTE_OFF")

    read_pixels = "canvas => canvas.toDataURL()"
    by_part = roll.evaluate(read_pixels)
    page.get_by_label("Colour notes by").select_option("surprise")
    expect(page.get_by_label("Selected note")).to_contain_text(re.compile(r"\d\.\d bits"))
    assert roll.evaluate(read_pixels) != by_part


def test_rewrite_choose_reload_undo_and_download(page, song_path, run_mf, tmp_path, monkeypatch):
    source, tokens = song_path.read_bytes(), mf.tokenize(song_path)
    track = tokens.track_names.index("Bass")
    start, stop, next_bar = tokens.bars()[[4, 6, 7]]
    page.get_by_text("song.mid", exact=True).dblclick()
    drag_over_bars(page, 5, 6, "Bass")
    get_button(page, "Edit the song's").click()
    expect(page.get_by_role("textbox", name="Chords")).to_have_value(re.compile(r"^\S.* \| \S"))
    page.get_by_role("textbox", name="Chords").fill(INVALID_CHORD)
    get_button(page, "Make 3 takes").click()
    expect(page.get_by_role("alert")).to_contain_text(INVALID_CHORD)
    page.get_by_role("textbox", name="Chords").fill("F# | B")
    page.get_by_role("slider", name="Velocity").fill("40")
    make_takes(page, 2)

    page.keyboard.press("2")
    page.reload()
    expect(get_take(page, 2)).to_have_attribute("aria-pressed", "true")
    expect(page.get_by_role("textbox", name="Chords")).to_have_value("F# | B")
    expect(page.get_by_label("To bar")).to_have_value("6")
    name, take = download(page)
    assert name == "song-take-2.mid"
    assert repeat_take(page, run_mf, tmp_path, monkeypatch) == take

    def list_events_outside(data):
        def is_inside(tick, message):
            is_note_off = message.type.startswith("note") and not is_note_on(message)
            return start <= tick < (next_bar if is_note_off else stop)

        return [
            (tick, index, message.copy(time=0))
            for tick, index, message in read_events(data)
            if index != track or not is_inside(tick, message)
        ]

    assert list_events_outside(take) == list_events_outside(source)
    new_notes = list_onsets(download(page, "Download new notes")[1])
    selected = [note for note in list_onsets(take) if note[1] == track and start <= note[0] < stop]
    assert sorted(new_notes) == sorted(selected) != []
    assert sum(pitch % 12 in (1, 3, 6, 10, 11) for _, _, pitch, _ in selected) > len(selected) / 2
    assert max(velocity for *_, velocity in selected) < 70

    get_button(page, "Keep").click()
    expect(get_button(page, "Undo")).to_be_enabled()
    page.keyboard.press("Control+z")
    expect(get_take(page, 1)).to_be_visible()
    assert download(page)[1] == source
    page.reload()
    expect(get_button(page, "Redo")).to_be_enabled()
    page.keyboard.press("Control+Shift+z")
    expect(get_button(page, "Redo")).to_be_disabled()
    assert download(page)[1] == take
    assert (song_path.read_bytes(), page.get_by_role("alert").count()) == (source, 0)


def test_start_cancel_continue_add_insert_and_humanize(page, run_mf, tmp_path, monkeypatch):
    def make_and_keep_take(number):
        make_takes(page, first_number=number)
        data = download(page)[1]
        assert repeat_take(page, run_mf, tmp_path, monkeypatch) == data
        get_button(page, "Keep").click()
        expect(get_take(page, number)).to_be_hidden()
        return data, mf.tokenize(data)

    get_button(page, "New song").click()
    page.get_by_label("New bars").fill("256")
    get_button(page, "Make 3 takes").click()
    expect(page.get_by_role("progressbar")).to_have_attribute("value", re.compile("0"))
    get_button(page, "Cancel").click()
    expect(page.get_by_role("progressbar")).to_be_hidden()

    page.get_by_label("New bars").fill("2")
    page.get_by_label("BPM").fill("90")
    page.get_by_label("Meter").select_option("4/4")
    get_button(page, "Choose instruments").click()
    started, tokens = make_and_keep_take(1)
    bar = 4 * tokens.ppq
    assert set(tokens.notes().instrument) == {0}
    assert tokens.tempo_map().seconds(bar) == pytest.approx(4 * 60 / 90, rel=1e-4)

    get_button(page, "Continue").click()
    continued, tokens = make_and_keep_take(2)
    assert list_onsets(started) < list_onsets(continued)
    assert tokens.notes().start_tick.max() // bar == 3

    get_button(page, "Add part").click()
    page.get_by_label("Instrument").select_option("Acoustic Bass")
    page.get_by_label("Role").select_option("bass")
    added, tokens = make_and_keep_take(3)
    assert list_onsets(continued) < list_onsets(added)
    assert set(tokens.notes().instrument) == {0, 32}

    get_button(page, "Insert").click()
    drag_over_bars(page, 2, 3)
    inserted, tokens = make_and_keep_take(4)
    assert tokens.notes().start_tick.max() == max(list_onsets(added))[0] + 2 * bar

    get_button(page, "Humanize").click()
    humanized, humanized_tokens = make_and_keep_take(5)
    assert sorted(humanized_tokens.notes().pitch) == sorted(tokens.notes().pitch)
    assert list_onsets(humanized) != list_onsets(inserted)
    assert list_onsets(download(page, "Download new notes")[1]) == list_onsets(humanized)
