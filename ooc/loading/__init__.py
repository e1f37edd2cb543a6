"""Training batches: an order of rows, workers that assemble them, and the hand-over to a device."""
