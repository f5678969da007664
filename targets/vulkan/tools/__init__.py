"""The command, and the inspection and tuning behind it."""
