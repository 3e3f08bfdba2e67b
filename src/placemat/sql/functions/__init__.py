"""Functions, operators and casts: which exist, which types they take, and what they compute."""
