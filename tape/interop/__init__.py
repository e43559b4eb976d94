"""Working with other libraries: mirrored namespaces, `adopt`, DLPack and einops."""
