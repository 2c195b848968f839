"""The model catalogue, the wire APIs, and the one point that every request passes."""
