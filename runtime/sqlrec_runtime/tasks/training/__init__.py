"""The task of TO TRAIN. Start at train.py, and see fitting.py for the steps of a training."""
