"""What a deployment tells the outside about itself: spans and metrics."""
