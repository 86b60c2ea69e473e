"""Tables in, scores out: the three detectors, their evaluation, and readers of outside formats."""
