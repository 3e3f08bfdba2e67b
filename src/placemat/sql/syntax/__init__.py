"""From SQL text to an untyped tree. `parser` is the way in, and `tree` is what comes out."""
