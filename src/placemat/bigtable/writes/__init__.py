"""The write path: what each call does to a row, and the queue that makes it atomic."""
