"""The release. It changes whenever results do, so that no release resumes another's checkpoint."""

__version__ = "0.2.0"
