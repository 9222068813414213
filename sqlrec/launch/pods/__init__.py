"""What trainings in pods share, on any platform. A job's driver steers them from this machine."""
