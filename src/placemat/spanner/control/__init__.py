"""What Spanner answers on the control service: faults, checks, advice, and where data is."""
