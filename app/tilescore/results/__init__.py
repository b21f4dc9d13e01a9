"""The results table, and what is read from it: summaries, intervals, comparisons and gates."""
