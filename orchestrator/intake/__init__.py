"""From what a user points at (files, folders, a manifest, archives) to samples, one at a time."""
