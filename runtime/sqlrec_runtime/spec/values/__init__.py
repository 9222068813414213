"""How ids, labels, dates, lists and names are written, for the front and the runtime alike."""
