"""Reads the state that earlier releases saved."""
