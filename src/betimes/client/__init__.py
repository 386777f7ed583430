"""How an app reaches its store, alone or in a caller's transaction."""
