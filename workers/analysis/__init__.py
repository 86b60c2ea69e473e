"""Onset, behaviour and verdict, as pure functions of evidence."""
