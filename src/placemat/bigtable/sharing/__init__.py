"""Row calls on any server of a shared engine, so that a table's throughput grows with the servers.

An instance's home server *lends* a table to the others, its *guests*. A guest reads the table's definition from the
catalog, and then reads and writes rows in the store by itself, each commit on the condition that its rows are as it
read them. Before the home changes anything that a guest may have read, it recalls the loans, and waits until every
guest has finished its writes or has been replaced. So no schema change is acknowledged while an old schema is in use.

A table that is replicated or has a change stream is lent for reading only: its commits need one order and one clock.
"""
