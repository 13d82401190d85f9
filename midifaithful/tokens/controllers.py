"""MIDI controller numbers and names."""

BANK = 0
MODULATION = 1
BREATH = 2
DATA_ENTRY = 6
VOLUME = 7
PAN = 10
EXPRESSION = 11
BANK_FINE = 32
DATA_ENTRY_FINE = 38
SUSTAIN = 64
SOSTENUTO = 66
SOFT = 67
HOLD_2 = 69
INCREMENT = 96
DECREMENT = 97
NRPN_FINE = 98
NRPN = 99
RPN_FINE = 100
RPN = 101
ALL_SOUND_OFF = 120
RESET_CONTROLLERS = 121
ALL_NOTES_OFF = 123
"""The channel mode messages, 124 to 127, also release every key."""

PEDALS = SUSTAIN, SOSTENUTO, SOFT, HOLD_2
PEDAL_DOWN = 64
"""The minimum controller value at which a pedal is down."""

# Registered parameter numbers.
BEND_RANGE = 0
FINE_TUNING = 1
COARSE_TUNING = 2
MPE_ZONE = 6

CONTROLLER_NAMES = {
    0: "Bank Select", 1: "Modulation", 2: "Breath", 4: "Foot Controller", 5: "Portamento Time",
    6: "Data Entry", 7: "Volume", 8: "Balance", 10: "Pan", 11: "Expression", 12: "Effect Control 1",
    13: "Effect Control 2", 64: "Sustain Pedal", 65: "Portamento", 66: "Sostenuto Pedal",
    67: "Soft Pedal", 68: "Legato", 69: "Hold 2", 70: "Sound Variation", 71: "Resonance",
    72: "Release Time", 73: "Attack Time", 74: "Brightness", 75: "Decay Time", 76: "Vibrato Rate",
    77: "Vibrato Depth", 78: "Vibrato Delay", 84: "Portamento Control", 88: "Velocity Prefix",
    91: "Reverb", 92: "Tremolo", 93: "Chorus", 94: "Detune", 95: "Phaser", 96: "Data Increment",
    97: "Data Decrement", 98: "NRPN LSB", 99: "NRPN MSB", 100: "RPN LSB", 101: "RPN MSB",
    120: "All Sound Off", 121: "Reset All Controllers", 122: "Local Control", 123: "All Notes Off",
    124: "Omni Off", 125: "Omni On", 126: "Mono On", 127: "Poly On",
}  # fmt: skip
