"""Reads a plan off a scheduled module."""
