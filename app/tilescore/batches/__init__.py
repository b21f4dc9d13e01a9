"""From arrays to a `Batch`: valid pixels, suspicions, alignment and strata."""
