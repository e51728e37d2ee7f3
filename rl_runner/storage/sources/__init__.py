"""The user's code and data that a result rests on."""
