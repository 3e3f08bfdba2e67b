"""Cloud Bigtable: tables of cells, their write path, and the views kept from its change log."""
