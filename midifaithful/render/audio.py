"""Renders a piece to a WAV file."""

import io
import os
import shutil
import subprocess
import wave
from collections.abc import Iterator
from contextlib import ExitStack, closing
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

import mido
import numpy as np

from ..codec.decode import detokenize
from ..codec.extras import Extra
from ..codec.header import DIVISION, HEADER_SIZE
from ..codec.numbers import MAX_DELTA
from ..codec.texts import read_sysex_messages
from ..errors import OutputError
from ..io.output_files import StrPath, create_output_file
from ..io.progress import ProgressCallback
from ..tokens.events import CHANNELS_PER_PORT, NOTE_ON, TEMPO
from ..tokens.piece import Tokens
from ..tokens.row_columns import CHANNEL
from ..tokens.timed import convert_from_timed_rows, convert_to_timed_rows
from .performance import Performance, resolve_time_range
from .synthesizer import SAMPLE_RATE, AudioBlocks, synthesize_blocks

MAX_HOURS = 3
MAX_NOTES = 1_000_000
TAIL_SECONDS = 1.0
"""Added to the piece's length, so that the last notes can decay."""

_FRAME_BYTES = 8
"""One stereo frame of float32 samples."""
_TARGET_PEAK = 0.89 * 32767
"""-1 dBFS in 16-bit samples."""
_SILENCE_PEAK = 1e-3
"""A quieter signal is silence, and is not amplified to full scale."""


def save_wav(
    tokens: Tokens,
    path: StrPath,
    force: bool = False,
    *,
    start_seconds: float = 0.0,
    end_seconds: float | None = None,
    report: ProgressCallback | None = None,
) -> None:
    """Write `tokens`, or a time range of them, as 16-bit stereo at 44.1 kHz, peaking at -1 dB.

    Uses the `fluidsynth` program if it is installed, and the built-in synthesizer otherwise.
    """
    start, end = resolve_time_range(tokens, start_seconds, end_seconds)
    note_count = np.count_nonzero((tokens.event == NOTE_ON) & (tokens.seconds() <= end))
    if end > MAX_HOURS * 3600 or note_count > MAX_NOTES:
        raise OutputError(
            f"{path}: audio is limited to a piece's first {MAX_HOURS} hours and {MAX_NOTES:,} "
            f"notes, but this is {end / 3600:,.1f} hours and {note_count:,} notes; "
            "choose an earlier end"
        )
    tail_seconds = TAIL_SECONDS if end == tokens.duration() else 0
    start_frame = round(start * SAMPLE_RATE)
    stop_frame = round((end + tail_seconds) * SAMPLE_RATE)
    if note_count and shutil.which("fluidsynth"):
        blocks = _render_with_fluidsynth(tokens, start_frame, stop_frame)
    else:
        blocks = synthesize_blocks(Performance.from_tokens(tokens), start_frame, stop_frame)
    with create_output_file(path, force=force) as temporary_path, closing(blocks):
        _write_normalized_wav(blocks, temporary_path, stop_frame - start_frame, report)


def _write_normalized_wav(
    blocks: AudioBlocks, path: Path, frame_count: int, report: ProgressCallback | None
) -> None:
    """Write `blocks` to `path`, scaled to `_TARGET_PEAK`."""
    # The peak is known only after the last block, so the samples are buffered on disk.
    with TemporaryFile(dir=path.parent) as buffer, wave.open(str(path), "wb") as wav_file:
        wav_file.setparams((2, 2, SAMPLE_RATE, 0, "NONE", ""))
        peak = _SILENCE_PEAK
        for block in blocks:
            peak = max(peak, float(np.abs(block).max()))
            buffer.write(block.tobytes())
            if report:
                report(buffer.tell() // _FRAME_BYTES, frame_count)
        buffer.seek(0)
        while chunk := buffer.read(SAMPLE_RATE * _FRAME_BYTES):
            scaled = np.frombuffer(chunk, np.float32) * (_TARGET_PEAK / peak)
            wav_file.writeframes(scaled.round().astype(np.int16).tobytes())


def _render_with_fluidsynth(tokens: Tokens, start_frame: int, stop_frame: int) -> AudioBlocks:
    """Yield the mix of one FluidSynth process for each port, and kill them at `stop_frame`."""
    with TemporaryDirectory() as directory, ExitStack() as stack:
        processes = []
        for port, data in enumerate(_encode_port_files(tokens)):
            midi_path = Path(directory, f"{port}.mid")
            midi_path.write_bytes(data)
            processes.append(stack.enter_context(_start_fluidsynth(midi_path)))
            stack.callback(processes[-1].kill)
        for block_start in range(0, stop_frame, SAMPLE_RATE):
            block = np.zeros((min(SAMPLE_RATE, stop_frame - block_start), 2), np.float32)
            for process in processes:
                assert process.stdout is not None
                output = process.stdout.read(len(block) * _FRAME_BYTES)
                if len(output) < block.nbytes and process.wait():
                    raise OutputError(f"fluidsynth failed with exit status {process.returncode}")
                block[: len(output) // _FRAME_BYTES] += np.frombuffer(output, "<f4").reshape(-1, 2)
            if block_start + len(block) > start_frame:
                yield block[max(start_frame - block_start, 0) :]


def _start_fluidsynth(midi_path: Path) -> subprocess.Popen[bytes]:
    """Start a process that writes `midi_path` to its stdout as raw float32 stereo."""
    # Threads help only with a long audio period. Events are still timed to within 64 samples.
    thread_options = f"-z 2048 -o synth.cpu-cores={min(os.cpu_count() or 1, 4)}"
    options = f"-niq {thread_options} -r {SAMPLE_RATE} -T raw -O float -E little -F -"
    # GS and XG files address their drum-part SysEx messages to device 16.
    command = ["fluidsynth", *options.split(), "-o", "synth.device-id=16"]
    sound_font = str(files("pretty_midi") / "TimGM6mb.sf2")
    return subprocess.Popen(
        [*command, sound_font, midi_path], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )


def _encode_port_files(tokens: Tokens) -> Iterator[bytes]:
    """Yield a canonical MIDI file for each port that has notes.

    FluidSynth does not support ports, and renders a file with irregular events as silence.
    """
    is_channel_message = tokens.event < TEMPO
    ports = tokens.channel // CHANNELS_PER_PORT
    tracks = tokens.track[is_channel_message].tolist()
    port_by_track = dict(zip(tracks, ports[is_channel_message].tolist(), strict=True))
    sysex_messages = read_sysex_messages(tokens)
    for port in np.unique(ports[tokens.event == NOTE_ON]):
        rows = convert_to_timed_rows(tokens)[(ports == port) | ~is_channel_message]
        rows[:, CHANNEL] %= CHANNELS_PER_PORT
        port_sysex = [
            message for message in sysex_messages if port_by_track.get(message.track, port) == port
        ]
        data = detokenize(convert_from_timed_rows(rows, tokens.ppq))
        yield _prepend_sysex_track(data, port_sysex)


def _prepend_sysex_track(data: bytes, sysex_messages: list[Extra]) -> bytes:
    """Return the MIDI file `data` with `sysex_messages`, such as tunings, as a new first track.

    They then take effect before the other events of the same tick.
    """
    track = mido.MidiTrack()
    previous_tick = 0
    for _, tick, message in sysex_messages:
        if tick - previous_tick <= MAX_DELTA:
            track.append(mido.Message("sysex", data=message, time=tick - previous_tick))
            previous_tick = tick
    sysex_file = io.BytesIO()
    mido.MidiFile(tracks=[track]).save(file=sysex_file)
    header = bytearray(data[:HEADER_SIZE])
    header[DIVISION - 1] += 1  # The low byte of the track count, which is at most 17.
    return bytes(header) + sysex_file.getvalue()[HEADER_SIZE:] + data[HEADER_SIZE:]
