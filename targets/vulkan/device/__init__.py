"""What a device can do: its capabilities, profiles, quirks and tuning records."""
