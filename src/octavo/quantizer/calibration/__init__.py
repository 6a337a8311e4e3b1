"""Second: what each tensor holds on the calibration samples, and how much its errors matter."""
