"""From files as people have them to token ids, and back to text."""
