"""A visit counter for many sites. It is an application, and uses only the public API."""
