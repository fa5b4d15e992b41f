"""Rules for a `Rewriter`. Each gives a simpler form of one operation, or None."""
