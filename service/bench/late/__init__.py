"""What late points cost, in faults that are missed and in time."""
