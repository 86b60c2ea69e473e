"""Slots, guests and collectors: everything that happens during a run."""
