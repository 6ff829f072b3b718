"""Stage 1: the value that healthy points lead us to expect, and how far it usually misses."""
