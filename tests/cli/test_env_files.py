import pytest


@pytest.fixture
def charge(site):
    """Run a worker beside two env files, and return the key that its job saw."""
    (site.folder / ".env.development").write_text("PAYMENT_KEY=test")
    (site.folder / ".env.live").write_text("PAYMENT_KEY=live")
    (site.folder / "shop.py").write_text(
        "import os, betimes\napp = betimes.App()\n"
        "app.task(name='charge')(lambda: os.environ.get('PAYMENT_KEY')).enqueue()"
    )

    def run(*options, env=None):
        result = site.run("worker", "shop", "--drain", *options, env=env)
        assert result.returncode == 0, result.stderr
        return site.jobs.list()[0].result

    return run


def test_no_env_file_is_loaded_unasked(charge):
    assert charge() is None


def test_the_flag_or_the_variable_names_the_env_file(charge):
    assert charge(env={"BETIMES_ENV": "live"}) == "live"
    assert charge("-e", "development", env={"BETIMES_ENV": "live"}) == "test"


def test_start_up_says_when_the_named_env_file_is_missing(site):
    assert ".env.development is missing" in site.worker("-e", "development").log
