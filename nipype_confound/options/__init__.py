"""Every option, declared once. The command line, the Python API and the interfaces all read these."""
