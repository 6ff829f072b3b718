"""Scores history again under candidate rules, and finds who would have been paged."""
