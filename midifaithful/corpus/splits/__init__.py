"""Assignment of pieces to the train, validation and test splits."""
