"""What a version keeps of its training rows, for TO MONITOR and TO PROMOTE to compare new rows
with.
"""
