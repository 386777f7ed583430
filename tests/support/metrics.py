from prometheus_client.parser import text_string_to_metric_families


class Scrape:
    def __init__(self, server, prefix=""):
        answer = server.get(f"{prefix}/metrics")
        assert answer.status == 200
        families = text_string_to_metric_families(answer.body.decode())
        self.samples = [sample for family in families for sample in family.samples]

    def __call__(self, name, **labels):
        """The sum of the series that have these labels."""
        return sum(
            sample.value
            for sample in self.samples
            if sample.name == f"betimes_{name}" and labels.items() <= sample.labels.items()
        )
