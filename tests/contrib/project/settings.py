import json
import os

SECRET_KEY = "for tests"
USE_TZ = "NAIVE" not in os.environ
TIME_ZONE = "Asia/Almaty"
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
INSTALLED_APPS = ["betimes.contrib.django", "shop"]
DATABASES = {"default": json.loads(os.environ["DATABASE"]) | {"CONN_MAX_AGE": None}}
TASKS = {
    "default": {
        "BACKEND": "betimes.contrib.django.backend.BetimesBackend",
        "QUEUES": ["default", "mail"],
        "OPTIONS": {
            "DEFAULTS": {"workers": 1},
            "TASKS": {"shop.tasks.charge": {"attempts": 3, "backoff": 0.01, "transactional": True}},
        },
    }
}
