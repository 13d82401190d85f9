"""A run's model card, README.md. It quotes no text from the corpus, which could contain markup."""

from .checkpoint import Checkpoint
from .run_loop import TrainingResult

_TEMPLATE = """\
---
library_name: midifaithful
tags:
- midi
- music
---

# A `{settings.preset}` model of MIDI music

Trained with MIDI Faithful.

- **Training data:** (say where the music came from, and whom to credit)
- **Licence:** (name one that the music's licence allows, here and as `license:` at the top)

| | |
|---|---|
| parameters | {result.parameters:,} |
| layers, width, context | {settings.layers}, {settings.width}, {settings.context} |
| view | `{settings.view}` |
| trained on | {pieces}, for {result.events:,} events in {result.steps:,} steps |
| validation | {validation} |

Bits are code lengths on songs of which `mf` detected no version in the training data. Compare
them only within one view. `mf eval` scores a complete split.

```sh
mf generate path/to/this/directory -o new.mid
```

A model can reproduce its training data. `mf overlap new.mid CORPUS` shows whether it did.
"""


def format_model_card(checkpoint: Checkpoint, result: TrainingResult) -> str:
    """Return the model card of a finished run, as Markdown."""
    piece_count = len(checkpoint.song_signatures)
    validation = "none"
    if result.best_bits is not None:
        validation = f"{result.best_bits:.3f} bits per event, at step {result.best_step:,}"
    return _TEMPLATE.format(
        settings=checkpoint.settings,
        result=result,
        pieces=f"{piece_count:,} pieces" if piece_count else "synthetic pieces",
        validation=validation,
    )
