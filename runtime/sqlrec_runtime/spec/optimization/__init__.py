"""The formulas and options of TO MAXIMIZE and TO MINIMIZE."""
