import shutil
from contextlib import contextmanager
from importlib.resources import files
from threading import Thread

import pytest

from midifaithful.web.server import Server


@pytest.fixture(scope="session")
def song_path():
    return files("midifaithful.data") / "demo" / "song.mid"


@pytest.fixture(scope="session")
def start_server():
    """Return a context manager that runs a `Server` in a thread."""

    @contextmanager
    def start(*sources):
        server = Server(sources)
        thread = Thread(target=server.serve_forever)
        thread.start()
        try:
            yield server
        finally:
            server.request_shutdown()
            thread.join()

    return start


@pytest.fixture(scope="session")
def source_directory(tmp_path_factory, song_path):
    """Two copies of the demo song, a waltz, a truncated file, and one that is not MIDI."""
    directory = tmp_path_factory.mktemp("sources")
    shutil.copy(song_path, directory / "song.mid")
    shutil.copy(song_path, directory / "song (2).mid")
    shutil.copy(song_path.with_name("waltz-01.mid"), directory / "waltz.mid")
    (directory / "truncated.mid").write_bytes(song_path.with_name("waltz-02.mid").read_bytes()[:-9])
    (directory / "text.mid").write_text("not music")
    return directory
