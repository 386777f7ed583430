import time
from pathlib import Path

from django.db import transaction
from django.http import HttpResponse
from django.urls import path
from shop.models import Note
from shop.tasks import relay


def outlast_a_heartbeat():
    time.sleep(1.2)


@transaction.atomic
def slow(request):
    """Stays in its transaction for as long as the file `slow` exists."""
    if "reads" in request.GET:
        Note.objects.count()
    (flag := Path("slow")).touch()
    while flag.exists():
        time.sleep(0.01)
    return HttpResponse()


@transaction.atomic
def read(request):
    return HttpResponse(Note.objects.count())


def write(request):
    return HttpResponse(Note.objects.create().id)


@transaction.atomic
def read_then_write(request):
    count = Note.objects.count()
    outlast_a_heartbeat()
    return HttpResponse(Note.objects.create(text=count).id)


def iterate_and_write(request):
    Note.objects.bulk_create(Note() for _ in range(3))
    notes = Note.objects.iterator(chunk_size=1)
    first = next(notes)
    outlast_a_heartbeat()
    first.save()
    return HttpResponse()


def enqueue(request):
    transaction.on_commit(lambda: relay.enqueue("from a page"))
    return HttpResponse()


views = [slow, read, write, read_then_write, iterate_and_write, enqueue]
urlpatterns = [path(view.__name__, view) for view in views]
