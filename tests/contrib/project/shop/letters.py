"""Nothing imports this module but those who enqueue its task."""

try:
    from django.tasks import task
except ImportError:
    from django_tasks import task


@task(queue_name="mail")
def send():
    return "sent"
