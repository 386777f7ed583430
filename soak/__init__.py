"""The fault campaign. See docs/soak.md."""
