"""The processes behind `betimes serve` and `betimes worker`: a supervisor and its children."""
