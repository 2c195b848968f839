"""One adapter per wire API. Vendor shapes appear here and nowhere else."""
