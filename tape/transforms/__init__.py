"""What users call to differentiate: `Tape`, `grad`, `jvp`, `vmap` and those built on them."""
