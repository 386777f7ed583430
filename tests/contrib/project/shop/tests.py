from django.test import TestCase

from shop.tasks import note


class Enqueueing(TestCase):
    def test_a_job_is_stored(self):
        self.assertEqual(note.get_result(note.enqueue("a").id).args, ["a"])

    test_a_job_is_stored_again = test_a_job_is_stored
