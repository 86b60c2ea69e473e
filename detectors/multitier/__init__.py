"""Ransomware, other malware and families told by their traits, after the multi-tier streaming model."""
