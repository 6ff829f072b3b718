"""Compares each stream with its peers at the same moment. Nothing is learned or stored.

points ─► samples, a minute each ─► the peers' band ─► verdicts ─► incidents
"""
