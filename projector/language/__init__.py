"""What a projection means: formats, expressions, reducers, windows and the fold. Pure: no I/O and no clock."""
