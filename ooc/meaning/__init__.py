"""What stored values mean, kept true as they are opened, computed with, joined and saved."""
