"""Import and export of CSV, JSON Lines and Parquet files.

An import is a pipeline of batches, so its memory does not grow with the file. A source turns the file into columns of
text, whatever its format. A loader turns those into the bytes of a request, a whole column at a time. The next batch
is read while the server writes the last, but only one call is ever under way: rows are written in the file's order,
and after a failure the rows that were written are those before some line.
"""
