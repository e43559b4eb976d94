"""Finding out what a tape holds, and which op made a NaN."""
