"""Networks, checkpoints, export and the trainer: the only part that uses torch."""
