"""Modelled distance: regions, the replicas of each instance config, and the ledger of one call's network trips."""
