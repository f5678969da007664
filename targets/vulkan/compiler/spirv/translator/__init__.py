"""Translates one TIR device function."""
