"""The scalar types and conversions that a device may lack."""
