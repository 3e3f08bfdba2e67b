"""Which indexes a workload should have: recording it, rehearsing it under other designs, and reporting."""
