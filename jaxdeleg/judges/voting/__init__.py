"""Judges that apply a fixed voting rule."""
