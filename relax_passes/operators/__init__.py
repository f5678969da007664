"""Operators that Relax lacks or gets wrong, for every frontend."""
