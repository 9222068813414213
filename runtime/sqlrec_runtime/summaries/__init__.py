"""What the console shows of the live store. A process of its own adds it up."""
