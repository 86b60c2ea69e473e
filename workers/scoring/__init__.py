"""Trained models at work on runs: live, and in reports."""
