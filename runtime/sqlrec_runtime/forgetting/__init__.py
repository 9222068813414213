"""What ALTER MODEL … FORGET erases from the files of a version."""
