"""Free text: from a sentence to the capabilities that serve it."""
