"""Programs to read and run, as `python -m examples.NAME`."""
