"""From the typed tree to a plan, by the passes that `planner` lists."""
