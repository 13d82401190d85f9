"""Conversion between Standard MIDI Files and tokens, and the token file formats.

`encode.tokenize` splits a file into rows and a layout. The layout has an origin for each row (its
track and encoding flags, see `messages`) and a skeleton (all other bytes, see `skeleton`).
`decode.detokenize` is the inverse.
"""
