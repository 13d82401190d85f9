"""The server over HTTP, without a browser."""

import json
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import numpy as np
import pytest
from midi_bytes import make_midi_bytes

import midifaithful as mf
from midifaithful.corpus.catalog import Catalog
from midifaithful.web import documents, routes
from midifaithful.web.commands import format_command, format_path
from midifaithful.web.documents import Document, NotFoundError, Take, Version, Workspace

OLD_DATASET = Path(__file__).parent.parent / "corpus" / "dataset-v1"
WITHOUT_TORCH = (
    "import sys; sys.modules['torch'] = None; from midifaithful.cli.main import main; main()"
)


def connect(url, is_authorized=True):
    address, _, token = url.partition("?token=")
    headers = {"Authorization": f"Bearer {token}"} if is_authorized else {}
    return httpx.Client(base_url=address, headers=headers, trust_env=False, timeout=None)


@pytest.fixture(scope="module")
def server(start_server, source_directory):
    with start_server(source_directory) as running:
        yield running


@pytest.fixture
def client(server):
    with connect(server.access.url) as connection:
        yield connection


@pytest.fixture
def anonymous_client(server):
    with connect(server.access.url, is_authorized=False) as connection:
        yield connection


def test_command_serves_without_torch_and_stops_on_interrupt(song_path):
    command = [sys.executable, "-c", WITHOUT_TORCH, "serve", song_path, "--no-open", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = json.loads(process.stdout.readline())["url"]
            assert url.startswith("http://127.0.0.1:")
            with connect(url) as client:
                assert client.get("api/status").json()["model"] is None
                (piece,) = client.get("api/pieces").json()["pieces"]
                assert (piece["path"], piece["key"]) == ("song.mid", "D minor")
                document = f"api/documents/{piece['id']}"
                version = f"{document}/versions/{client.get(document).json()['version']}"
                assert client.get(version).json()["key"] == "D minor"
                assert client.get(f"{version}/midi").content == song_path.read_bytes()
                assert "pip install" in client.get(f"{version}/surprise").json()["detail"]
        finally:
            process.send_signal(signal.SIGINT)
        assert process.stdout.read() == ""
    assert process.returncode == 0


def test_wrong_source_model_or_port_is_one_line(run_mf, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as occupied:
        port = occupied.getsockname()[1]
        for arguments, expected in [
            ([tmp_path / "missing"], "missing"),
            (["--model", tmp_path / "no-run"], "no-run"),
            (["--port", port], f"port {port} is in use"),
        ]:
            result = run_mf("serve", "--no-open", *arguments)
            assert (result.status, result.out) == (1, "")
            assert expected in result.err


@pytest.mark.parametrize("path", ["", "app.js", "api/pieces", "sound_font/general-midi.sf3"])
def test_token_is_required(anonymous_client, path):
    for options in ({}, {"params": {"token": "wröng"}}, {"headers": {"Authorization": "Bearer x"}}):
        response = anonymous_client.get(path, **options)
        assert response.status_code == 403
        assert "mf serve printed" in response.text
        assert "set-cookie" not in response.headers


def test_address_sets_a_cookie_that_only_the_page_can_use(server, anonymous_client):
    response = anonymous_client.get(server.access.url)
    assert "default-src 'self'" in response.headers["content-security-policy"]
    assert "httponly" in response.headers["set-cookie"].lower()
    statuses = {
        site: anonymous_client.get("api/pieces", headers={"Sec-Fetch-Site": site}).status_code
        for site in ("same-origin", "same-site", "cross-site")
    }
    assert statuses == {"same-origin": 200, "same-site": 403, "cross-site": 403}


def test_address_given_to_the_browser_works_once(server, anonymous_client):
    url = server.access.create_single_use_url()
    assert anonymous_client.get(url).status_code == 200
    assert anonymous_client.get("api/status").status_code == 200
    anonymous_client.cookies.clear()
    assert anonymous_client.get(url).status_code == 403


def test_host_and_origin_are_checked_despite_the_token(client):
    port = client.base_url.port
    for headers, expected in [
        ({"Origin": f"http://127.0.0.1:{port}"}, 200),
        ({"Host": f"localhost:{port}"}, 200),
        ({"Host": f"example.test:{port}"}, 403),
        ({"Origin": "http://127.0.0.1"}, 403),
        ({"Origin": "null"}, 403),
    ]:
        assert client.get("api/status", headers=headers).status_code == expected, headers


@pytest.mark.parametrize(
    "path",
    ["%2e%2e/server.py", "sound_font/%2e%2e/server.py", "api/documents/song.mid", "openapi.json"],
)
def test_only_static_files_and_listed_pieces_are_served(client, path):
    assert client.get(path).status_code == 404


def test_pieces_have_their_attributes_versions_and_repairs(client):
    listing = client.get("api/pieces").json()
    pieces = {piece["path"]: piece for piece in listing["pieces"]}
    assert sorted(pieces) == ["song (2).mid", "song.mid", "truncated.mid", "waltz.mid"]
    assert (
        pieces["song.mid"]["song"] == pieces["song (2).mid"]["song"] != pieces["waltz.mid"]["song"]
    )
    assert pieces["waltz.mid"]["meter"] == "3/4"
    assert "Acoustic Bass" in pieces["song.mid"]["instruments"]
    assert [path for path, piece in pieces.items() if piece["repairs"]] == ["truncated.mid"]
    assert [file["path"] for file in listing["skipped"]] == ["text.mid"]


def test_filtered_dataset_marks_dropped_pieces_and_keeps_its_own_songs(source_directory, tmp_path):
    mf.filter_dataset(source_directory, tmp_path / "clean", exclude="waltz*")
    catalog = Catalog([source_directory, tmp_path / "clean"])
    dropped = [
        (entry.path, entry.dropped_cause) for entry in catalog.entries if entry.dropped_cause
    ]
    assert dropped == [("waltz.mid", "matches waltz*")]
    assert len({entry.song for entry in catalog.entries}) == 3 + 2
    for entry in catalog.entries:
        assert catalog.read_midi(entry) == (source_directory / entry.path).read_bytes()


def test_old_dataset_is_analyzed_in_the_background_and_never_written(start_server, tmp_path):
    dataset = shutil.copytree(OLD_DATASET, tmp_path / "old")
    modified_times = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    with start_server(dataset) as server, connect(server.access.url) as client:
        while (listing := client.get("api/pieces").json())["pending_count"]:
            time.sleep(0.01)
    expected = [mf.analyze(record.tokens).key for record in mf.open_corpus(dataset).records()]
    assert [piece["key"] for piece in listing["pieces"]] == expected
    assert any(expected)
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == modified_times


def test_uploads_over_a_limit_or_not_midi_are_refused(client, song_path, monkeypatch):
    def upload(data):
        response = client.post("api/uploads", params={"name": "x.mid"}, content=data)
        return response.status_code, response.json()["detail"]

    status, message = upload(b"not music")
    assert (status, message[:15]) == (400, "x.mid: not MIDI")
    monkeypatch.setattr(documents, "MAX_EVENT_COUNT", 100)
    assert "events, and the page's limit is 100" in upload(song_path.read_bytes())[1]
    monkeypatch.setattr(routes, "MAX_UPLOAD_BYTES", 1 << 20)
    assert upload(iter([bytes(1 << 20), b"!"])) == (413, "x.mid: is over the limit of 1 MiB")


def test_every_odd_file_opens_and_downloads_unchanged(client, cases):
    opened_count = 0
    for path in sorted(cases.glob("*.[mkr]*")):
        response = client.post("api/uploads", params={"name": path.name}, content=path.read_bytes())
        if response.status_code == 400:
            continue
        document = f"api/documents/{response.json()['id']}"
        version = f"{document}/versions/{response.json()['version']}"
        text = client.get(version).raise_for_status().text
        json.loads(text, parse_constant=pytest.fail)
        assert client.get(f"{version}/midi").content == path.read_bytes()
        assert client.delete(document).status_code == 204
        opened_count += 1
    assert opened_count > 20


def test_notes_after_a_corrupt_delta_time_do_not_extend_the_timeline(client):
    data = make_midi_bytes("00 90 3C 40 FF FF FF 7F 90 3E 40", division=1)
    document = client.post("api/uploads", params={"name": "gap.mid"}, content=data).json()
    song = client.get(f"api/documents/{document['id']}/versions/{document['version']}").json()
    assert (song["bar_count"], song["hidden_note_count"]) == (1, 1)


def test_invalid_job_names_its_field(client):
    response = client.post("api/documents/piece-0/job", json={"kind": "rewrite", "samples": 99})
    assert response.status_code == 422
    assert response.json()["detail"].startswith("samples: ")


def add_take(document):
    version = Version(b"", "take.mid", np.zeros(0, bool), np.zeros(0, bool))
    document.current.takes.append(Take(version, 1, "", "", ""))
    return version


def test_undo_history_is_bounded(song_path, monkeypatch):
    monkeypatch.setattr(documents, "MAX_UNDO_COUNT", 3)
    document, kept = Document("a", "a.mid", song_path.read_bytes()), []
    for _ in range(5):
        kept.append(add_take(document))
        document.keep_take(kept[-1].id)
    for _ in range(9):
        document.undo_edit()
    assert document.current is kept[1]
    with pytest.raises(NotFoundError):
        document.find_version(kept[0].id)
    document.keep_take(kept[2].id)  # Keeping the same take again is a redo.
    document.redo_edit()
    assert document.current is kept[3]
    document.keep_take(add_take(document).id)
    assert not document.redo_stack


def test_document_limit_closes_only_documents_without_work(source_directory, monkeypatch):
    monkeypatch.setattr(documents, "MAX_DOCUMENT_COUNT", 2)
    workspace = Workspace(Catalog([source_directory]))
    first = workspace.add_empty_song()
    for piece_id in workspace.pieces:
        workspace.open_document(piece_id)
    second = workspace.add_empty_song()
    assert workspace.list_documents_with_work() == [first, second]
    with pytest.raises(mf.SettingsError, match="close one first"):
        workspace.add_empty_song()


def test_command_quotes_text():
    options = {"bars": (5, 8), "chords": "C | G", "register": -12, "loop": True, "ending": False}
    command = format_command(["fill", format_path("-it's $HOME.mid")], options)
    assert command == (
        """mf fill './-it'"'"'s $HOME.mid' --bars 5-8 --chords 'C | G' --register=-12 --loop"""
    )
