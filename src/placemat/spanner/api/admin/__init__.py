"""Spanner's two admin services, with a module for each kind of resource."""
