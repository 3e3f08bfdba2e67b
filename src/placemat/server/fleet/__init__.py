"""Many servers on one engine: which is home to each instance, and how a call gets there."""
