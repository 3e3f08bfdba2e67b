"""Who may reach what: authorized views, and the permissions that each call needs."""
