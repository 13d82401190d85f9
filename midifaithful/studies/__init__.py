"""The papers' experiments and the tokenizer comparison."""
