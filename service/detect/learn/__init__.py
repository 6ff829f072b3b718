"""Stage 4: healthy points teach, and trouble does not."""
