"""Ransomware told by how often it calls each API, after Dib, Ghazi and Mendjel."""
