"""A comparison of this tokenizer with MidiTok's."""
