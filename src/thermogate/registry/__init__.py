"""Finding installed plugins and collecting what they offer."""
