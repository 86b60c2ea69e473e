"""Learners that two detectors share. scikit-learn and LightGBM fit them; scoring needs only NumPy."""
