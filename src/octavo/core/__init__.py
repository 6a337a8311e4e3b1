"""What every package needs: errors, files, limits, progress and git."""
