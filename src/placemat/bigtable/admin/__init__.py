"""The changes that outlast a call: adding and removing clusters, deleting instances, backups and restores."""
