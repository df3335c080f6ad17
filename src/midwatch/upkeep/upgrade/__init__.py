"""An upgrade that is kept only if nothing was lost, and the way back from it."""
