"""The functions that generated programs call, one for each statement. They run in a worker process.

sqlrec renders each statement as a short Python program, in a job folder that also holds the query's
rows as Parquet. A task's `program` argument is that program's path, and its other file names are
relative to that folder. A task reports by emitting the updates of spec/events.py.
"""
