from django.apps import AppConfig


class RecapConfig(AppConfig):
    name = "recap"

    def ready(self) -> None:
        from recap import receivers  # noqa: F401
