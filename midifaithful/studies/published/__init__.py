"""Two published benchmarks, converted to rows that hold the same information as their tokens."""
