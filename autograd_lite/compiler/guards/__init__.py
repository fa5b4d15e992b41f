"""What a recording relied on, and whether that still holds."""
