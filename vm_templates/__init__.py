"""Assembles guests: recipes, domain XML, decoys and drills. Never starts a VM."""
