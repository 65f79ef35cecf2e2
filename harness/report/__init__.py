"""Text, tables and figures, rendered from a report directory's saved results without torch."""
