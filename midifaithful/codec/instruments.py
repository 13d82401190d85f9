"""Tracks the instrument of each channel through program changes, banks, drum switches and resets.

A drum switch is a GS or XG SysEx that makes a channel a drum part or a melodic part.
"""

import numpy as np

from ..kernels.jit import compile_inline, compile_kernel
from ..tokens.controllers import BANK, DATA_ENTRY, MPE_ZONE, NRPN, NRPN_FINE, RPN, RPN_FINE
from ..tokens.events import (
    CHANNELS_PER_PORT,
    CONTROL_CHANGE,
    DEFAULT_INSTRUMENTS,
    DRUM_CHANNEL,
    DRUM_KIT,
    END,
    PROGRAM_CHANGE,
)
from .messages import CHANNEL_SHIFT, DATA1_SHIFT
from .numbers import Bytes, read_big_endian, read_byte, write_big_endian, write_byte

DRUM_SWITCH, RESET, NO_EFFECT = END + 1, END + 2, END + 3
"""Event codes of records that become no row. `data1` is 1 for a switch to drums or an XG reset."""
DRUM_SWITCH_SIZE = 12
GM2_DRUM_BANK = 120

_GM2_MELODY_BANK = 121
_FIRST_XG_DRUM_BANK = 126
_NULL_PARAMETER = 127
_MPE_MANAGER_CHANNELS = (0, 15)

# The channel state is one byte array of five tables, each indexed by channel, and an XG flag. The
# tables are: instrument (at offset 0), bank, drum part flag, and the selected RPN's MSB and LSB.
_TABLE_SIZE = 256
_BANK, _IS_DRUM_PART, _RPN_MSB, _RPN_LSB, _IS_XG = range(_TABLE_SIZE, 6 * _TABLE_SIZE, _TABLE_SIZE)
INITIAL_CHANNEL_STATE = np.zeros(_IS_XG + 1, np.uint8)
INITIAL_CHANNEL_STATE[:_BANK] = DEFAULT_INSTRUMENTS
INITIAL_CHANNEL_STATE[_IS_DRUM_PART:_RPN_MSB] = INITIAL_CHANNEL_STATE[:_BANK] // DRUM_KIT
INITIAL_CHANNEL_STATE[_RPN_MSB:_IS_XG] = _NULL_PARAMETER

_IS_STATELESS = np.zeros((128, 256), np.uint8)
_IS_STATELESS[:, :PROGRAM_CHANGE] = 1
_IS_STATELESS[[BANK, DATA_ENTRY, NRPN_FINE, NRPN, RPN_FINE, RPN], CONTROL_CHANGE] = 0
IS_STATELESS = _IS_STATELESS.ravel()
"""Indexed by `data1 << 8 | event`: 1 for a channel message that leaves the state unchanged."""

_CHANNEL_BY_GS_PART = np.array([9, *range(9), *range(10, 16)], np.uint8)
_GS_PART_BY_CHANNEL = np.argsort(_CHANNEL_BY_GS_PART).astype(np.uint8)

# The first bytes of SysEx payloads, each with a mask that clears the device id and the variants.
_GM_ON, _GM_ON_MASK = 0x7E_00_09_01, 0xFF_00_FF_FD  # Level 1 or 2.
# Address 40 00 7F is the GS reset, and 00 00 7F is the SC-88's System Mode Set.
_GS_RESET, _GS_RESET_MASK = 0x41_00_42_12_00_00_7F, 0xFF_00_FF_FF_BF_FF_FF
_GS_PART_MODE, _GS_PART_MODE_MASK = 0x41_00_42_12_40_10_15, 0xFF_00_FF_FF_FF_F0_FF
_XG_PART_MODE, _XG_PART_MODE_MASK = 0x43_10_4C_08_00_07_00, 0xFF_F0_FF_FF_F0_FF_00
_XG_ON, _XG_ON_MASK = 0x43_10_4C_00_00_7E_00, 0xFF_F0_FF_FF_FF_FE_FF


@compile_inline
def get_bank(channel_state: Bytes, channel: int) -> int:
    return read_byte(channel_state, _BANK + channel)


@compile_inline
def resolve_program(channel_state: Bytes, channel: int, program: int) -> int:
    """Return the instrument that a change to `program` would select on `channel`."""
    bank = get_bank(channel_state, channel)
    if bank == _GM2_MELODY_BANK:
        return program
    is_drum = (
        bank == GM2_DRUM_BANK
        or (bank >= _FIRST_XG_DRUM_BANK and read_byte(channel_state, _IS_XG) == 1)
        or read_byte(channel_state, _IS_DRUM_PART + channel) != 0
    )
    return program + (DRUM_KIT if is_drum else 0)


@compile_inline
def update_channel_state(
    channel_state: Bytes, event: int, channel: int, data1: int, data2: int
) -> None:
    """Apply one record to `channel_state`. For `RESET`, `channel` is the first of its port."""
    if event == PROGRAM_CHANGE:
        write_byte(channel_state, channel, resolve_program(channel_state, channel, data1))
    elif event == CONTROL_CHANGE and data1 == BANK:
        write_byte(channel_state, _BANK + channel, data2)
    elif event == DRUM_SWITCH:
        write_byte(channel_state, _IS_DRUM_PART + channel, data1)
        write_byte(channel_state, channel, data1 * DRUM_KIT)
    elif event == RESET:
        for table in range(0, _IS_XG, _TABLE_SIZE):
            for index in range(table + channel, table + channel + CHANNELS_PER_PORT):
                write_byte(channel_state, index, read_byte(INITIAL_CHANNEL_STATE, index))
        write_byte(channel_state, _IS_XG, data1)


@compile_inline
def update_mpe_zones(channel_state: Bytes, channel: int, controller: int, value: int) -> None:
    """Apply a control change as an MPE player does: a zone makes the drum channel melodic.

    Only the parser does this. The writer emits a drum switch, which more players support.
    """
    if controller in (RPN, RPN_FINE):
        write_byte(channel_state, (_RPN_MSB if controller == RPN else _RPN_LSB) + channel, value)
    elif controller in (NRPN, NRPN_FINE):
        write_byte(channel_state, _RPN_MSB + channel, _NULL_PARAMETER)
    elif controller == DATA_ENTRY and channel & 15 in _MPE_MANAGER_CHANNELS:
        parameter = read_byte(channel_state, _RPN_MSB + channel) << 7
        parameter |= read_byte(channel_state, _RPN_LSB + channel)
        drum_channel = channel & ~15 | DRUM_CHANNEL
        if parameter == MPE_ZONE and value >= abs(drum_channel - channel):
            program = read_byte(channel_state, drum_channel) % DRUM_KIT
            write_byte(channel_state, _IS_DRUM_PART + drum_channel, 0)
            write_byte(channel_state, drum_channel, program)


@compile_inline
def parse_sysex(data: Bytes, payload_offset: int, size: int) -> int:
    """Return the record fields of a SysEx that is a reset or a drum switch, or 0 for any other."""
    if size >= 4 and read_big_endian(data, payload_offset, 4) & _GM_ON_MASK == _GM_ON:
        return RESET
    if size < 7:
        return 0
    prefix = read_big_endian(data, payload_offset, 7)
    if size >= 9 and prefix & _GS_RESET_MASK == _GS_RESET:
        # The address bytes, the value and Roland's checksum add up to a multiple of 128.
        total = (prefix >> 16) + 0x7F
        total += read_byte(data, payload_offset + 7) + read_byte(data, payload_offset + 8)
        return RESET if total & 0x7F == 0 else 0
    if size >= 8 and prefix & _GS_PART_MODE_MASK == _GS_PART_MODE:
        is_drum = min(read_byte(data, payload_offset + 7), 1)
        channel = read_byte(_CHANNEL_BY_GS_PART, prefix >> 8 & 15)
        return DRUM_SWITCH | is_drum << DATA1_SHIFT | channel << CHANNEL_SHIFT
    if prefix & _XG_PART_MODE_MASK == _XG_PART_MODE:
        is_drum = min(prefix & 0xFF, 1)
        channel = prefix >> 16 & 15
        return DRUM_SWITCH | is_drum << DATA1_SHIFT | channel << CHANNEL_SHIFT
    return RESET | 1 << DATA1_SHIFT if prefix & _XG_ON_MASK == _XG_ON else 0


@compile_inline
def write_drum_switch(output: Bytes, offset: int, channel: int, is_drum: int) -> int:
    """Write the GS SysEx that makes `channel` a drum part (`is_drum` 1) or a melodic part (0)."""
    part_address = 0x10 | read_byte(_GS_PART_BY_CHANNEL, channel & 15)
    drum_map = is_drum * (1 if channel & 15 == DRUM_CHANNEL else 2)
    checksum = -(0x40 + part_address + 0x15 + drum_map) & 0x7F
    suffix = part_address << 32 | 0x15 << 24 | drum_map << 16 | checksum << 8 | 0xF7
    offset = write_big_endian(output, offset, 0xF0_0A_41_10_42_12_40, 7)
    return write_big_endian(output, offset, suffix, 5)


def encode_drum_switch(channel: int, is_drum: bool) -> bytes:
    """Return the bytes that `write_drum_switch` writes."""
    return _encode_drum_switch(channel, int(is_drum)).tobytes()


@compile_kernel
def _encode_drum_switch(channel: int, is_drum: int) -> Bytes:
    output = np.empty(DRUM_SWITCH_SIZE, np.uint8)
    write_drum_switch(output, 0, channel, is_drum)
    return output
