"""Betimes in other frameworks."""
