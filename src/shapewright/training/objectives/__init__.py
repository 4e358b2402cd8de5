"""One `Objective` per trained model: its network, training batches, loss and validation metrics."""
