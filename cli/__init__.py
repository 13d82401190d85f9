"""The `mf` command: parses options, calls the library, prints."""
