"""Reading a sentence, with the local encoder or a language model."""
