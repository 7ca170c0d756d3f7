"""The parts of collection.py's race: its sets of files, and its sides."""
