"""Readers that turn other tools' output into sample tables and counter tables."""
