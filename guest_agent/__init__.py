"""Runs inside Windows. Observes, reports to the host, and judges nothing."""
