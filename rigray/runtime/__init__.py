"""What carries the core's commands out: the scheduler loop, the workers, the stream between them, and the two hosts."""
