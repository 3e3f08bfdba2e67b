"""From the untyped tree to the typed one: names are bound, types checked and coercions made explicit."""
