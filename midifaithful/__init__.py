"""MIDI files as stacked six-field events, and back, byte for byte.

tokens = mf.tokenize("song.mid")
rows = tokens.stack()  # (N, 6): event, data1, data2, channel, instrument, tick
mf.detokenize(tokens)  # the file's bytes
"""

import lazy_loader

# `__init__.pyi` lists the names. Each loads on first use, so this import costs no numpy or numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in __all__ if name not in ("evaluate", "load_model", "train")]  # No torch.
