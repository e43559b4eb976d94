"""Running a trace: as native code, through NumPy, or as one op on a tape."""
