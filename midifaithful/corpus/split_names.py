"""The names of the splits, and the indexes that represent them in arrays."""

SPLITS = ("train", "validation", "test")
TRAIN, VALIDATION, TEST = range(len(SPLITS))
UNDECLARED = -1
"""The split index of a piece whose source declares no split."""
SPLIT_INDEXES = {
    **dict.fromkeys(("training", "train"), TRAIN),
    **dict.fromkeys(("validation", "valid", "val", "dev"), VALIDATION),
    **dict.fromkeys(("testing", "test"), TEST),
}
"""The split index for each accepted spelling, in lower case."""
