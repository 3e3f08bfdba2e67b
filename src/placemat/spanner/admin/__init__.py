"""What exists: instances, their partitions and their databases, as durable records in the catalog."""
