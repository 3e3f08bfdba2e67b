"""The SQL shell: `interpreter` runs what is typed, `display` shows what comes back, and `prompt` reads keys."""
