"""The release. It changes whenever results do, so that no release resumes another's checkpoint."""

import time

imported_at = time.time()
"""When the package was imported. A file that is edited later may differ from the code that runs."""

__version__ = "0.2.0"
