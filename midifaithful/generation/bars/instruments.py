"""What the General MIDI instruments can play, and the role that each usually has."""

import numpy as np

from ...analysis.tables import BASS, CHORDS, DRUMS, MELODY
from ...tokens.events import BASS_PROGRAMS, DRUM_KIT

DRUM_KEYS = range(35, 82)
"""The General MIDI percussion map."""

_FULL_RANGE = 21, 108
_RANGES = {
    (6,): (29, 89),  # Harpsichord.
    (8,): (60, 108),  # Celesta.
    (9,): (72, 108),  # Glockenspiel.
    (10,): (60, 96),  # Music box.
    (11,): (53, 89),  # Vibraphone.
    (12,): (45, 96),  # Marimba.
    (13,): (65, 108),  # Xylophone.
    (14,): (60, 79),  # Tubular bells.
    (21, 23): (41, 93),  # Accordions.
    (22,): (60, 96),  # Harmonica.
    tuple(range(24, 32)): (40, 88),  # Guitars.
    tuple(BASS_PROGRAMS): (28, 60),
    (40, 110): (55, 100),  # Violin and fiddle.
    (41,): (48, 88),  # Viola.
    (42,): (36, 76),  # Cello.
    (43,): (28, 60),  # Contrabass.
    (44, 45, 48, 49, 50, 51): (28, 96),  # String sections.
    (46,): (24, 103),  # Harp.
    (47,): (38, 57),  # Timpani.
    (52, 53, 54): (40, 81),  # Voices.
    (56, 59): (54, 84),  # Trumpets.
    (57,): (40, 72),  # Trombone.
    (58,): (28, 58),  # Tuba.
    (60,): (41, 77),  # French horn.
    (61, 62, 63): (36, 84),  # Brass sections.
    (64,): (56, 87),  # Soprano saxophone.
    (65,): (49, 80),  # Alto saxophone.
    (66,): (44, 75),  # Tenor saxophone.
    (67,): (36, 68),  # Baritone saxophone.
    (68,): (58, 91),  # Oboe.
    (69,): (52, 81),  # English horn.
    (70,): (34, 72),  # Bassoon.
    (71,): (50, 91),  # Clarinet.
    (72,): (74, 108),  # Piccolo.
    (73, 74, 75, 76, 78): (60, 96),  # Flutes, recorder and whistle.
    (77, 79): (60, 86),  # Shakuhachi and ocarina.
    (104, 105, 106, 107): (48, 84),  # Sitar, banjo, shamisen and koto.
    (109, 111): (57, 84),  # Bagpipe and shanai.
}
PLAYABLE_RANGES = np.tile(_FULL_RANGE, (DRUM_KIT, 1))
"""The lowest and the highest sounding pitch of each program."""
for _programs, _range in _RANGES.items():
    PLAYABLE_RANGES[list(_programs)] = _range

WIND_PROGRAMS = frozenset((*range(56, 61), *range(64, 80), 109, 111))
"""Solo brass, reeds and pipes, which play one note at a time."""
_BASS_PROGRAMS = frozenset((*BASS_PROGRAMS, 43, 47, 58, 67, 70))
_MELODY_PROGRAMS = WIND_PROGRAMS | {*range(8, 15), 22, 40, 41, 42, 53, 54, *range(80, 88), 104, 110}


def get_usual_role(instrument: int) -> int:
    """Return the index in `ROLES` of the role that `instrument` has unless a user gives another."""
    if instrument >= DRUM_KIT:
        return DRUMS
    if instrument in _BASS_PROGRAMS:
        return BASS
    return MELODY if instrument in _MELODY_PROGRAMS else CHORDS
