"""What a worker does: run samples in guests, and analyse the evidence."""
