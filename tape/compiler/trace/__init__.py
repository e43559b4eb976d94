"""The first stage: run a function on symbols, and note the Python state that it depends on."""
