"""The figures, as SVG: small, sharp in print, and drawn in milliseconds."""
