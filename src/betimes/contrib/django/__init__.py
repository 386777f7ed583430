"""A `django.tasks` backend, and `manage.py betimes`. Add this package to INSTALLED_APPS."""
