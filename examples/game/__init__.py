"""A small village game on FastAPI, SQLAlchemy and Betimes."""
