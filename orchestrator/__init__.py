"""What people touch: the command line, intake, reports and the settings file."""
