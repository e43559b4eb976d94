"""Steps as machine code for the host."""
