"""Folders of Arrow files that a manifest commits."""
