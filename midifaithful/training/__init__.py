"""The training loop, checkpoints and evaluation.

train("midi/", "run", minutes=10)
evaluate("run", "midi/").bits_per_event
generate("run", seconds=30)  # a list of Tokens
"""

import lazy_loader

# Exports load lazily, so that the studies can import `loop` without the model and corpus packages.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
