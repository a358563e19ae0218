"""What every area of the package uses: errors, arrays, models, options and results."""
