"""From runs to versioned datasets, and from those to models."""
