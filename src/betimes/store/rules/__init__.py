"""The rules that every store applies, as pure code."""
