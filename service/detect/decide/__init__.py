"""Stage 3: statistics become a score and a reason, and move the episode."""
