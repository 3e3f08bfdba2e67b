"""From a plan to generated Python, and what that code calls as it runs."""
