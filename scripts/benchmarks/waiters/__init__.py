"""What the queue costs when it is long, and when many processes share it."""
