"""An endpoint's two connections."""
