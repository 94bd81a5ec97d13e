"""The front doors: validation, column encoding, presets and learned state."""
