"""What the parts share: the servers, the load generator, the method, and the figures that come of them."""
