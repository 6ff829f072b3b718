"""Before the stages: what a point is in time, and what number there is to judge."""
