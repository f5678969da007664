"""The rewrite engine, and the toolkit for reading and writing Relax and TIR."""
