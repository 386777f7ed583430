import msgspec
import pytest

from betimes.operations import hosts, writes
from betimes.operations.requests import JobRequest, JobRouter
from betimes.webhooks import addresses


@pytest.fixture
def hook(receiver):
    return receiver()


@pytest.fixture
def send(app, work, hook):
    """Stores a webhook whatever its address, so that the guard at connection time is what acts."""
    writes.run(app.client, hosts.allow([addresses.parse_rule(hook.host)]))
    work(app)
    lenient = JobRouter({}, addresses.EVERYWHERE)

    def send(url=hook.url, allowed_hosts=None, **fields):
        job = lenient.new_job(JobRequest("build", url, **fields), app.client.now())
        job = msgspec.structs.replace(job, allowed_hosts=allowed_hosts)
        return app.client.commits.add([job])[0].record.id

    return send
