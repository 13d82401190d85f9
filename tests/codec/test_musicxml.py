import zipfile
from pathlib import Path

import pytest

import midifaithful as mf
from midifaithful.codec.token_files import load_piece

COMPRESSED_SCORE = Path(__file__).parent.parent / "data" / "packed.mxl"
EXPECTED_MESSAGE = "not MIDI: it is a MusicXML score; export it as MIDI"


@pytest.mark.parametrize("read", [mf.tokenize, load_piece, mf.open_corpus])
def test_error_identifies_compressed_musicxml(read):
    with pytest.raises(mf.MidiFaithfulError, match=f"packed.mxl: {EXPECTED_MESSAGE}"):
        read(COMPRESSED_SCORE)


def test_error_identifies_uncompressed_musicxml():
    with (
        zipfile.ZipFile(COMPRESSED_SCORE) as archive,
        pytest.raises(mf.MidiError, match=EXPECTED_MESSAGE),
    ):
        mf.tokenize(archive.read("packed.musicxml"))
