"""TO PREDICT, and the processes and executors that score side by side."""
