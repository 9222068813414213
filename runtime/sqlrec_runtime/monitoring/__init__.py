"""What TO MONITOR compares new rows with."""
