from django.db import connection

from shop.models import Note

try:
    from django.tasks import signals, task
except ImportError:
    from django_tasks import signals, task


@task
def note(text, suffix=""):
    return Note.objects.create(text=text + suffix).text


@task
async def anote(text):
    return (await Note.objects.acreate(text=text)).text


@task
def explode():
    raise Note.DoesNotExist("no note")


@task(takes_context=True)
def charge(context):
    Note.objects.create(text=f"charged on attempt {context.attempt}")
    if context.attempt < 3:
        raise KeyError(context.task_result.id)


@task
def relay(text):
    return note.enqueue(text).id


@task
def session():
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid()")
        return cursor.fetchone()[0]


def record(signal, task_result, **_):
    with open("signals", "a") as file:
        print(task_result.id, task_result.status, file=file)


for signal in (signals.task_enqueued, signals.task_started, signals.task_finished):
    signal.connect(record)
