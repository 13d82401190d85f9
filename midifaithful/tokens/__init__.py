"""The event table, `Tokens`, `Notes`, the tempo map, views, state and transforms."""
