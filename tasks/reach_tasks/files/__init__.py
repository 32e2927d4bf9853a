"""Files, which live in an object store and travel through tasks as references."""
