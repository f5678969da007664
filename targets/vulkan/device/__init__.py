"""What a device can do: its capabilities, profiles and tuning records."""
