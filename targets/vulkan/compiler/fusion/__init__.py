"""Grouping of operators into kernels, through the families' load and store callbacks."""
