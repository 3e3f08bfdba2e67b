"""The calls of the two admin services, a module for each kind of resource."""
